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
constexpr std::chrono::seconds kEtcdTryTimeout(1);  // While there is another endpoint to try.
constexpr std::chrono::seconds kEtcdLoginPause(1);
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
  for (const std::string& key : transaction.existing) {
    append(
        fmt::format(R"({{"key":"{}","target":"CREATE","result":"GREATER","create_revision":"0"}})",
                    absl::Base64Escape(key)));
  }
  text += R"(],"success":[)";
  const auto append_range = [&](std::string_view request, const EtcdTransaction::Range& range,
                                std::string_view more = "") {
    append(fmt::format(R"({{"{}":{{"key":"{}","range_end":"{}"{}}}}})", request,
                       absl::Base64Escape(range.begin), absl::Base64Escape(range.end), more));
  };
  for (const auto& range : transaction.reads) append_range("request_range", range);
  for (const auto& range : transaction.counts)
    append_range("request_range", range, R"(,"count_only":true)");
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
    if (range == response.end()) continue;
    uint64_t count = 0;
    if (!absl::SimpleAtoi(range->value("count", "0"), &count)) return std::nullopt;
    reply.count += count;
    if (!range->contains("kvs")) continue;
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

struct EtcdAnswer {
  bool ok() const { return http_status == 200; }

  // A field of the JSON object, or nothing.
  std::string Text(const char* name) const {
    const nlohmann::json json = nlohmann::json::parse(body, nullptr, /*allow_exceptions=*/false);
    const auto field = json.find(name);
    return field != json.end() && field->is_string() ? field->get<std::string>() : "";
  }

  // etcd's errors share a few codes, so its own clients also tell them apart by their words.
  bool Says(std::string_view words) const {
    return !ok() && Text("message").find(words) != std::string::npos;
  }

  absl::Status AsError() const {
    if (const std::string message = Text("message"); !message.empty()) {
      return EtcdError(
          "it answered {}{}", Quote(message),
          Says("user name is empty") ? ": give --etcd as http://USER:PASSWORD@HOST:PORT" : "");
    }
    if (body.starts_with("CommonName")) {
      return EtcdError(
          "with authentication on, its gateway takes no certificate that has a common name: give "
          "--etcd-cert one without, and --etcd as https://USER:PASSWORD@HOST:PORT");
    }
    if (http_status == 404) {
      return EtcdError(
          "it has no JSON gateway (HTTP 404): set `enable-grpc-gateway: true` in etcd's "
          "--config-file, which leaves it off otherwise, and check that this is its client URL");
    }
    return EtcdError("it does not answer as etcd 3.4 or later does: HTTP {} {}", http_status,
                     Quote(body.substr(0, 100)));
  }

  long http_status = 200;
  std::string body;
};

absl::StatusOr<EtcdReply> DecodeEtcdReply(std::string body) {
  try {
    std::optional<EtcdReply> reply = EtcdReplyFromJson(nlohmann::json::parse(body));
    if (reply) return *std::move(reply);
  } catch (const nlohmann::json::exception&) {
    // The body says more than the exception does.
  }
  return EtcdAnswer{.body = std::move(body)}.AsError();
}

// A metric without labels, from a page for Prometheus. One below 0 is taken as 0.
absl::StatusOr<uint64_t> EtcdGauge(const std::string& page, std::string_view name) {
  const std::string start = fmt::format("\n{} ", name);
  if (const size_t line = page.find(start); line != std::string::npos) {
    const size_t at = line + start.size();
    double value = 0;
    if (absl::SimpleAtod(page.substr(at, page.find('\n', at) - at), &value) && value < 1e19) {
      return static_cast<uint64_t>(std::max(value, 0.0));
    }
  }
  return EtcdError("it has no metric {}", name);
}

}  // namespace

// A curl handle, which keeps its sockets open between calls. For one thread at a time.
class EtcdClient::Connection {
 public:
  explicit Connection(const EtcdTls& tls) {
    static const CURLcode initialised = curl_global_init(CURL_GLOBAL_DEFAULT);
    if (initialised == CURLE_OK) curl_ = curl_easy_init();
    if (curl_ == nullptr) return;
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
  ~Connection() { curl_easy_cleanup(curl_); }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  // A POST, or without a `request` a GET. `token` may be empty. Adds to `sends` each time that the
  // request may have gone out. That can be twice, since curl tries again by itself when a reused
  // socket closes.
  absl::StatusOr<EtcdAnswer> Send(std::string_view url, std::string_view path,
                                  const std::string& request, const std::string& token,
                                  Deadline deadline, int& sends) {
    if (curl_ == nullptr) return EtcdError("libcurl did not start");
    if (!url.starts_with("http://") && !url.starts_with("https://")) {
      return EtcdError("it is not an http or https URL");
    }
    while (url.ends_with('/')) url.remove_suffix(1);
    curl_slist* headers = curl_slist_append(nullptr, "Content-Type: application/json");
    headers = curl_slist_append(headers, "Expect:");  // Saves a round trip on a large request.
    if (!token.empty()) headers = curl_slist_append(headers, ("Authorization: " + token).c_str());
    EtcdAnswer answer;
    curl_easy_setopt(curl_, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl_, CURLOPT_URL, fmt::format("{}{}", url, path).c_str());
    curl_easy_setopt(curl_, CURLOPT_POSTFIELDS, request.data());
    curl_easy_setopt(curl_, CURLOPT_POSTFIELDSIZE, static_cast<long>(request.size()));
    if (request.empty()) curl_easy_setopt(curl_, CURLOPT_HTTPGET, 1L);
    // 0 is no limit.
    curl_easy_setopt(curl_, CURLOPT_TIMEOUT_MS, std::max<long>(deadline.remaining_ms(), 1));
    curl_easy_setopt(curl_, CURLOPT_WRITEDATA, &answer.body);
    curl_easy_setopt(curl_, CURLOPT_PREREQDATA, &sends);
    const CURLcode code = curl_easy_perform(curl_);
    curl_easy_setopt(curl_, CURLOPT_HTTPHEADER, nullptr);
    curl_slist_free_all(headers);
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
    curl_easy_getinfo(curl_, CURLINFO_RESPONSE_CODE, &answer.http_status);
    return answer;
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
  char error_[CURL_ERROR_SIZE] = {};
};

bool IsEtcdFull(const absl::Status& status) {
  return Message(status).find("database space exceeded") != std::string_view::npos;
}

EtcdClient::EtcdClient(std::vector<std::string> urls, EtcdTls tls, EtcdLogin login)
    : urls_(std::move(urls)), tls_(std::move(tls)), login_(std::move(login)) {
  HOTROW_CHECK(!urls_.empty());
}

EtcdClient::~EtcdClient() = default;

absl::StatusOr<EtcdReply> EtcdClient::Run(const EtcdTransaction& transaction) {
  const std::string request = EncodeTransaction(transaction);
  EtcdReply reply;
  std::string answered;
  int sends = 0;
  HOTROW_RETURN_IF_ERROR(
      TryEndpoints([&](Connection& connection, const std::string& url, Deadline deadline) {
        HOTROW_ASSIGN_OR_RETURN(std::string body,
                                Post(connection, url, "/v3/kv/txn", request, deadline, sends));
        HOTROW_ASSIGN_OR_RETURN(reply, DecodeEtcdReply(std::move(body)));
        answered = url;
        return absl::OkStatus();
      }));
  const bool writes = !transaction.puts.empty() || !transaction.deletes.empty();
  if (reply.succeeded || !writes || sends <= 1) return reply;
  // It may be our own first try that made the conditions fail.
  return EtcdError(
      "etcd at {} refused a change that an earlier try, which got no answer, may have made",
      Quote(answered));
}

// etcd checks its alarms, its quota and the user's rights before it looks at the condition.
absl::Status EtcdClient::CheckWritable(const std::string& key) {
  const std::string request = EncodeTransaction({.existing = {key}, .puts = {{key, ""}}});
  return TryEndpoints([&](Connection& connection, const std::string& url, Deadline deadline) {
    int sends = 0;
    return Post(connection, url, "/v3/kv/txn", request, deadline, sends).status();
  });
}

absl::StatusOr<EtcdSize> EtcdClient::ReadSize() {
  EtcdSize size;
  HOTROW_RETURN_IF_ERROR(
      TryEndpoints([&](Connection& connection, const std::string& url, Deadline deadline) {
        int sends = 0;
        HOTROW_ASSIGN_OR_RETURN(const EtcdAnswer page,
                                connection.Send(url, "/metrics", "", "", deadline, sends));
        HOTROW_ASSIGN_OR_RETURN(size.used_bytes,
                                EtcdGauge(page.body, "etcd_mvcc_db_total_size_in_use_in_bytes"));
        HOTROW_ASSIGN_OR_RETURN(size.quota_bytes,
                                EtcdGauge(page.body, "etcd_server_quota_backend_bytes"));
        return absl::OkStatus();
      }));
  return size;
}

absl::Status EtcdClient::Compact(uint64_t revision) {
  const std::string request = fmt::format(R"({{"revision":"{}"}})", revision);
  return TryEndpoints([&](Connection& connection, const std::string& url, Deadline deadline) {
    int sends = 0;
    return Post(connection, url, "/v3/kv/compaction", request, deadline, sends).status();
  });
}

absl::Status EtcdClient::TryEndpoints(Attempt attempt) {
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
  for (size_t tried = 0; tried < urls_.size() && !deadline.expired(); ++tried) {
    const size_t endpoint = (first + tried) % urls_.size();
    const bool is_last = tried + 1 == urls_.size() || deadline.remaining() < kEtcdTryTimeout;
    const absl::Status status = attempt(*connection, urls_[endpoint],
                                        is_last ? deadline : Deadline::After(kEtcdTryTimeout));
    const MutexLock lock(mutex_);
    if (status.ok()) {
      if (idle_.size() < kMaxIdleEtcdConnections) idle_.push_back(std::move(connection));
      return absl::OkStatus();
    }
    failures += fmt::format("{}{}: {}", failures.empty() ? "" : "; ", Quote(urls_[endpoint]),
                            Message(status));
    if (preferred_ == endpoint) preferred_ = (endpoint + 1) % urls_.size();
  }
  return EtcdError("cannot use etcd at {}", failures);
}

absl::StatusOr<std::string> EtcdClient::Post(Connection& connection, const std::string& url,
                                             std::string_view path, const std::string& request,
                                             Deadline deadline, int& sends) {
  for (bool may_log_in_again = !login_.user.empty();; may_log_in_again = false) {
    HOTROW_ASSIGN_OR_RETURN(const std::string token, Token(connection, url, deadline));
    HOTROW_ASSIGN_OR_RETURN(EtcdAnswer answer,
                            connection.Send(url, path, request, token, deadline, sends));
    if (answer.ok()) return std::move(answer.body);
    // The token has expired, the users have been changed, or authentication has been turned on.
    const bool needs_token =
        answer.Says("invalid auth token") || answer.Says("revision of auth store is old") ||
        answer.Says("revision in header is old") || answer.Says("user name is empty") ||
        (token.empty() && answer.Says("permission denied"));
    if (!needs_token || !may_log_in_again) return answer.AsError();
    --sends;  // This one has certainly written nothing.
    const MutexLock lock(mutex_);
    if (token_ == token) token_.reset();
  }
}

absl::StatusOr<std::string> EtcdClient::Token(Connection& connection, const std::string& url,
                                              Deadline deadline) {
  if (login_.user.empty()) return std::string();
  {
    const MutexLock lock(mutex_);
    if (token_) return *token_;
    if (!next_login_.expired()) return refusal_;
  }
  const std::string request = nlohmann::json({{"name", login_.user}, {"password", login_.password}})
                                  .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  int sends = 0;
  HOTROW_ASSIGN_OR_RETURN(const EtcdAnswer answer, connection.Send(url, "/v3/auth/authenticate",
                                                                   request, "", deadline, sends));
  const MutexLock lock(mutex_);
  if (answer.ok() || answer.Says("authentication is not enabled"))
    return token_.emplace(answer.Text("token"));
  if (!answer.Says("authentication failed")) return answer.AsError();
  refusal_ = EtcdError("it does not take the password of user {}", Quote(login_.user));
  next_login_ = Deadline::After(kEtcdLoginPause);
  return refusal_;
}

}  // namespace hotrow::cluster
