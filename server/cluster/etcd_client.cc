#include "server/cluster/etcd_client.h"

#include <curl/curl.h>

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "common/deadline.h"
#include "common/status.h"

namespace hotrow::cluster {
namespace {

constexpr std::chrono::seconds kEtcdCallTimeout(2);
constexpr int kEtcdTryTimeoutMs = 1000;  // While there is another endpoint to try.
constexpr long kEtcdConnectTimeoutMs = 500;
constexpr size_t kMaxEtcdReplyBytes = size_t{16} << 20;
constexpr size_t kMaxIdleEtcdConnections = 4;

template <typename... Args>
absl::Status EtcdError(fmt::format_string<Args...> format, Args&&... args) {
  return Error(absl::StatusCode::kUnavailable, format, std::forward<Args>(args)...);
}

// The gateway takes bytes as base64, which JSON never has to escape.
std::string EncodeTransaction(const EtcdTransaction& transaction) {
  std::string text = R"({"compare":[)";
  const auto append = [&](const std::string& item) {
    if (text.back() != '[') text += ',';
    text += item;
  };
  for (const auto& [key, value] : transaction.conditions) {
    append(value ? fmt::format(R"({{"key":"{}","target":"VALUE","result":"EQUAL","value":"{}"}})",
                               absl::Base64Escape(key), absl::Base64Escape(*value))
                 : fmt::format(
                       R"({{"key":"{}","target":"CREATE","result":"EQUAL","create_revision":"0"}})",
                       absl::Base64Escape(key)));
  }
  text += R"(],"success":[)";
  const auto append_range = [&](std::string_view request, const EtcdTransaction::Range& range) {
    append(fmt::format(R"({{"{}":{{"key":"{}","range_end":"{}"}}}})", request,
                       absl::Base64Escape(range.begin), absl::Base64Escape(range.end)));
  };
  for (const auto& range : transaction.reads) append_range("request_range", range);
  for (const auto& range : transaction.deletes) append_range("request_delete_range", range);
  for (const auto& [key, value] : transaction.puts) {
    append(fmt::format(R"({{"request_put":{{"key":"{}","value":"{}"}}}})", absl::Base64Escape(key),
                       absl::Base64Escape(value)));
  }
  return text + "]}";
}

// The gateway leaves out fields that are false, zero or empty. Throws what nlohmann::json throws.
std::optional<EtcdReply> EtcdReplyFromJson(const nlohmann::json& json) {
  EtcdReply reply = {.succeeded = json.value("succeeded", false)};
  if (!absl::SimpleAtoi(json.at("header").at("revision").get<std::string>(), &reply.revision)) {
    return std::nullopt;
  }
  if (!json.contains("responses")) return reply;
  for (const nlohmann::json& response : json.at("responses")) {
    const auto range = response.find("response_range");
    if (range == response.end() || !range->contains("kvs")) continue;
    for (const nlohmann::json& pair : range->at("kvs")) {
      std::string key;
      EtcdReply::Entry entry;
      if (!absl::Base64Unescape(pair.at("key").get<std::string>(), &key) ||
          !absl::Base64Unescape(pair.value("value", ""), &entry.value) ||
          !absl::SimpleAtoi(pair.at("mod_revision").get<std::string>(), &entry.revision)) {
        return std::nullopt;
      }
      reply.entries[key] = std::move(entry);
    }
  }
  return reply;
}

absl::StatusOr<EtcdReply> DecodeEtcdReply(long http_status, const std::string& body) {
  try {
    const nlohmann::json json = nlohmann::json::parse(body);
    if (http_status != 200) {
      return EtcdError("it answered {}", Quote(json.at("message").get<std::string>()));
    }
    if (std::optional<EtcdReply> reply = EtcdReplyFromJson(json)) return *std::move(reply);
  } catch (const nlohmann::json::exception&) {
    // The body says more than the exception does.
  }
  return EtcdError("it does not answer as etcd 3.4 or later does: HTTP {} {}", http_status,
                   Quote(body.substr(0, 100)));
}

}  // namespace

// A curl handle, which keeps its sockets open between calls. For one thread at a time.
class EtcdClient::Connection {
 public:
  explicit Connection(const EtcdTls& tls) {
    static const CURLcode initialised = curl_global_init(CURL_GLOBAL_DEFAULT);
    if (initialised == CURLE_OK) curl_ = curl_easy_init();
    if (curl_ == nullptr) return;
    headers_ = curl_slist_append(headers_, "Content-Type: application/json");
    headers_ = curl_slist_append(headers_, "Expect:");  // Saves a round trip on a large request.
    curl_easy_setopt(curl_, CURLOPT_HTTPHEADER, headers_);
    curl_easy_setopt(curl_, CURLOPT_PROXY, "");
    curl_easy_setopt(curl_, CURLOPT_FOLLOWLOCATION, 0L);
    curl_easy_setopt(curl_, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl_, CURLOPT_CONNECTTIMEOUT_MS, kEtcdConnectTimeoutMs);
#if LIBCURL_VERSION_NUM >= 0x075700
    // Without this, a time-out still waits for a name server that does not answer.
    curl_easy_setopt(curl_, CURLOPT_QUICK_EXIT, 1L);
#endif
    curl_easy_setopt(curl_, CURLOPT_ERRORBUFFER, error_);
    curl_easy_setopt(curl_, CURLOPT_WRITEFUNCTION, &Receive);
    curl_easy_setopt(curl_, CURLOPT_PREREQFUNCTION, &CountSend);
    curl_easy_setopt(curl_, CURLOPT_SSLVERSION, long{CURL_SSLVERSION_TLSv1_2});
    if (!tls.ca.empty()) {
      curl_easy_setopt(curl_, CURLOPT_CAINFO, tls.ca.c_str());
      curl_easy_setopt(curl_, CURLOPT_CAPATH, nullptr);
    }
    if (!tls.cert.empty()) {
      curl_easy_setopt(curl_, CURLOPT_SSLCERT, tls.cert.c_str());
      curl_easy_setopt(curl_, CURLOPT_SSLKEY, tls.key.c_str());
    }
  }
  ~Connection() {
    curl_easy_cleanup(curl_);
    curl_slist_free_all(headers_);
  }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  // Adds to `sends` each time that the request may have gone out. That can be twice, since curl
  // tries again by itself when a reused socket closes.
  absl::StatusOr<EtcdReply> Post(std::string_view url, const std::string& request, long timeout_ms,
                                 int& sends) {
    if (curl_ == nullptr) return EtcdError("libcurl did not start");
    if (!url.starts_with("http://") && !url.starts_with("https://")) {
      return EtcdError("it is not an http or https URL");
    }
    while (url.ends_with('/')) url.remove_suffix(1);
    std::string body;
    curl_easy_setopt(curl_, CURLOPT_URL, fmt::format("{}/v3/kv/txn", url).c_str());
    curl_easy_setopt(curl_, CURLOPT_POSTFIELDS, request.data());
    curl_easy_setopt(curl_, CURLOPT_POSTFIELDSIZE, static_cast<long>(request.size()));
    curl_easy_setopt(curl_, CURLOPT_TIMEOUT_MS, std::max(timeout_ms, 1L));  // 0 is no limit.
    curl_easy_setopt(curl_, CURLOPT_WRITEDATA, &body);
    curl_easy_setopt(curl_, CURLOPT_PREREQDATA, &sends);
    const CURLcode code = curl_easy_perform(curl_);
    if (code == CURLE_WRITE_ERROR)
      return EtcdError("its reply is over {} bytes", kMaxEtcdReplyBytes);
    if (code != CURLE_OK) {
      // TLS 1.3 rejects a client after the handshake, and the alert is often lost in the reset.
      const bool was_cut =
          url.starts_with("https") && (code == CURLE_SEND_ERROR || code == CURLE_RECV_ERROR ||
                                       code == CURLE_GOT_NOTHING || code == CURLE_HTTP2);
      return EtcdError(
          "{}{}", error_[0] != '\0' ? error_ : curl_easy_strerror(code),
          was_cut ? " (it may want a certificate that it trusts: see --etcd-cert)" : "");
    }
    long http_status = 0;
    curl_easy_getinfo(curl_, CURLINFO_RESPONSE_CODE, &http_status);
    return DecodeEtcdReply(http_status, body);
  }

 private:
  static size_t Receive(char* data, size_t /*one*/, size_t bytes, void* context) {
    std::string& body = *static_cast<std::string*>(context);
    if (body.size() + bytes > kMaxEtcdReplyBytes) return 0;
    body.append(data, bytes);
    return bytes;
  }

  static int CountSend(void* sends, char* /*peer*/, char* /*local*/, int /*peer_port*/,
                       int /*local_port*/) {
    ++*static_cast<int*>(sends);
    return CURL_PREREQFUNC_OK;
  }

  CURL* curl_ = nullptr;
  curl_slist* headers_ = nullptr;
  char error_[CURL_ERROR_SIZE] = {};
};

EtcdClient::EtcdClient(std::vector<std::string> urls, EtcdTls tls)
    : urls_(std::move(urls)), tls_(std::move(tls)) {
  HOTROW_CHECK(!urls_.empty());
}

EtcdClient::~EtcdClient() = default;

absl::StatusOr<EtcdReply> EtcdClient::Run(const EtcdTransaction& transaction) {
  const std::string request = EncodeTransaction(transaction);
  const bool writes = !transaction.puts.empty() || !transaction.deletes.empty();
  std::unique_ptr<Connection> connection;
  size_t first = 0;
  {
    const MutexLock lock(mutex_);
    first = preferred_;
    if (!idle_.empty()) {
      connection = std::move(idle_.back());
      idle_.pop_back();
    }
  }
  if (connection == nullptr) connection = std::make_unique<Connection>(tls_);

  const Deadline deadline = Deadline::After(kEtcdCallTimeout);
  std::string failures;
  int sends = 0;
  for (size_t tried = 0; tried < urls_.size() && !deadline.expired(); ++tried) {
    const size_t endpoint = (first + tried) % urls_.size();
    const int timeout_ms = tried + 1 == urls_.size()
                               ? deadline.remaining_ms()
                               : std::min(deadline.remaining_ms(), kEtcdTryTimeoutMs);
    absl::StatusOr<EtcdReply> reply = connection->Post(urls_[endpoint], request, timeout_ms, sends);
    const MutexLock lock(mutex_);
    if (!reply.ok()) {
      failures += fmt::format("{}{}: {}", failures.empty() ? "" : "; ", Quote(urls_[endpoint]),
                              Message(reply.status()));
      if (preferred_ == endpoint) preferred_ = (endpoint + 1) % urls_.size();
      continue;
    }
    if (idle_.size() < kMaxIdleEtcdConnections) idle_.push_back(std::move(connection));
    if (reply->succeeded || !writes || sends <= 1) return reply;
    // It may be our own first try that made the conditions fail.
    return EtcdError("etcd at {} refused a change that an earlier try may have made ({})",
                     Quote(urls_[endpoint]), failures.empty() ? "its connection broke" : failures);
  }
  return EtcdError("cannot use etcd at {}", failures);
}

}  // namespace hotrow::cluster
