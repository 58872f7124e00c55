#include "common/net/http_server.h"

#include <poll.h>
#include <sys/socket.h>

#include <future>
#include <list>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "common/net/descriptors.h"
#include "common/status.h"

namespace hotrow {
namespace {

constexpr size_t kLongestHead = 16384;
constexpr auto kHttpPatience = std::chrono::seconds(5);

std::string TokenIn(std::string_view head) {
  for (const absl::string_view line :
       absl::StrSplit(absl::string_view(head.data(), head.size()), '\n')) {
    const std::vector<std::string> words =
        absl::StrSplit(line, absl::ByAnyChar(": \t\r"), absl::SkipEmpty());
    if (words.size() < 3 || !absl::EqualsIgnoreCase(words[0], "authorization")) continue;
    // A token may have a colon.
    std::string value(absl::StripAsciiWhitespace(
        line.substr(line.find(words[1], words[0].size()) + words[1].size())));
    if (absl::EqualsIgnoreCase(words[1], "bearer")) return value;
    std::string pair;
    if (absl::EqualsIgnoreCase(words[1], "basic") && absl::Base64Unescape(value, &pair)) {
      return pair.substr(pair.find(':') + 1);
    }
  }
  return "";
}

std::string_view ReasonFor(int status) {
  switch (status) {
    case 200:
      return "OK";
    case 401:
      return "Unauthorized";
    case 404:
      return "Not Found";
    case 405:
      return "Method Not Allowed";
    case 503:
      return "Service Unavailable";
    default:
      return "Bad Request";
  }
}

std::string HeadOf(const HttpResponse& response) {
  return fmt::format(
      "HTTP/1.1 {} {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nConnection: close\r\n"
      "Allow: GET, HEAD\r\nCache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n"
      "Content-Security-Policy: default-src 'none'; style-src 'unsafe-inline'; img-src data:\r\n"
      "{}\r\n",
      response.status, ReasonFor(response.status), response.content_type, response.body.size(),
      response.status == 401 ? "WWW-Authenticate: Basic realm=\"hotrow\"\r\n" : "");
}

}  // namespace

HttpServer::HttpServer(Listener listener, Handler handler, TlsSource tls)
    : listener_(std::move(listener)),
      handler_(std::move(handler)),
      tls_(std::move(tls)),
      acceptor_([this] { AcceptRequests(); }) {}

HttpServer::~HttpServer() {
  stopping_ = true;
  listener_.Interrupt();
  acceptor_.join();
}

void HttpServer::AcceptRequests() {
  std::list<std::future<void>> requests;
  for (UniqueFd fd; (fd = listener_.Accept(stopping_)).valid();) {
    requests.remove_if([](const std::future<void>& request) {
      return request.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    auto stream = std::make_shared<Stream>(std::move(fd));
    if (requests.size() >= DescriptorShares::OfProcess().for_http()) continue;
    try {
      requests.push_back(std::async(std::launch::async, [this, own = std::move(stream)]() mutable {
        Serve(*std::exchange(own, nullptr)).IgnoreError();
      }));
    } catch (const std::system_error&) {
      continue;  // Without a thread for it, the client sees its connection close.
    }
  }
}

absl::Status HttpServer::Serve(Stream& stream) const {
  Deadline deadline = Deadline::After(kHttpPatience);
  HOTROW_RETURN_IF_ERROR(Await(stream, POLLIN, deadline));
  HOTROW_ASSIGN_OR_RETURN(const bool speaks_tls, stream.PeerSpeaksTls(deadline));
  const TlsContext::Ptr tls = tls_ ? tls_() : nullptr;
  if (speaks_tls && tls) HOTROW_RETURN_IF_ERROR(stream.AcceptTls(*tls, deadline));
  std::string head;
  HttpResponse response = {400, tls ? "this port takes https\n" : "this port takes plain http\n"};
  if (speaks_tls == (tls != nullptr)) {
    HOTROW_ASSIGN_OR_RETURN(head, ReadHead(stream, deadline));
    response = Answer(head, stream);
  }
  std::string reply = HeadOf(response) + (head.starts_with("HEAD ") ? "" : response.body);
  deadline = Deadline::After(kHttpPatience);
  for (size_t at = 0; at < reply.size();) {
    iovec rest = {&reply[at], reply.size() - at};
    HOTROW_RETURN_IF_ERROR(Await(stream, POLLOUT, deadline));
    HOTROW_ASSIGN_OR_RETURN(const size_t sent, stream.Send({&rest, 1}));
    at += sent;
  }
  // Closing with input unread would reset the connection, and the client could lose the reply.
  shutdown(stream.fd(), SHUT_WR);
  while (ReadHead(stream, deadline).ok() && !deadline.expired()) continue;
  return absl::OkStatus();
}

absl::StatusOr<std::string> HttpServer::ReadHead(Stream& stream, Deadline deadline) const {
  std::string head;
  while (head.size() <= kLongestHead) {
    const size_t end = std::min(head.find("\n\r\n"), head.find("\n\n"));
    if (end != std::string::npos) return head.substr(0, end);
    char buffer[4096];
    iovec target = {buffer, sizeof buffer};
    HOTROW_ASSIGN_OR_RETURN(const size_t got, stream.Receive({&target, 1}));
    if (got == 0) HOTROW_RETURN_IF_ERROR(Await(stream, POLLIN, deadline));
    head.append(buffer, got);
  }
  return head;
}

HttpResponse HttpServer::Answer(std::string_view head, const Stream& stream) const {
  if (head.size() > kLongestHead) return {400, "the request's headers are over 16 KiB\n"};
  const std::vector<std::string> words =
      absl::StrSplit(std::string(head.substr(0, head.find_first_of("\r\n"))), ' ');
  if (words.size() != 3 || !words[2].starts_with("HTTP/1.")) return {400, "this is not HTTP/1\n"};
  if (words[0] != "GET" && words[0] != "HEAD") return {405, "only GET and HEAD are served\n"};
  return handler_({words[1].substr(0, words[1].find('?')), TokenIn(head), stream.PeerHost()});
}

absl::Status HttpServer::Await(const Stream& stream, int16_t events, Deadline deadline) const {
  while (!deadline.expired()) {
    if (stream.Await(events, Deadline::After(std::chrono::milliseconds(100)))) {
      return absl::OkStatus();
    }
    if (stopping_) break;
  }
  return absl::UnavailableError("the client is too slow");
}

}  // namespace hotrow
