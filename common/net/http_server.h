#ifndef HOTROW_COMMON_NET_HTTP_SERVER_H_
#define HOTROW_COMMON_NET_HTTP_SERVER_H_

#include <atomic>
#include <functional>
#include <string>
#include <thread>

#include "common/net/listener.h"
#include "common/net/stream.h"

namespace hotrow {

struct HttpRequest {
  std::string path;   // Without its query.
  std::string token;  // A bearer token, or the password of basic authentication.
  std::string client;
};

struct HttpResponse {
  int status = 200;
  std::string body;
  std::string content_type = "text/plain; charset=utf-8";
};

// Answers GET and HEAD, one to a connection, each on a thread of its own. The libraries that do so
// cannot take a new certificate while they run, or change how the process handles SIGPIPE.
class HttpServer {
 public:
  using Handler = std::function<HttpResponse(const HttpRequest&)>;
  using TlsSource = std::function<TlsContext::Ptr()>;  // Null, or what it gives: no TLS.

  HttpServer(Listener listener, Handler handler, TlsSource tls = nullptr);
  // Waits for the handler's calls.
  ~HttpServer();

  const Address& address() const { return listener_.address; }

 private:
  void AcceptRequests();
  absl::Status Serve(Stream& stream) const;
  absl::StatusOr<std::string> ReadHead(Stream& stream, Deadline deadline) const;
  HttpResponse Answer(std::string_view head, const Stream& stream) const;
  absl::Status Await(const Stream& stream, int16_t events, Deadline deadline) const;

  const Listener listener_;
  const Handler handler_;
  const TlsSource tls_;
  std::atomic<bool> stopping_{false};
  std::thread acceptor_;
};

}  // namespace hotrow

#endif  // HOTROW_COMMON_NET_HTTP_SERVER_H_
