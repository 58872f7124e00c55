#include "common/net/stream.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include "common/endpoint.h"
#include "common/status.h"

namespace hotrow {
namespace {

absl::Status HungUp() { return absl::UnavailableError("the peer hung up"); }
absl::Status Silent() { return absl::UnavailableError("the peer did not answer in time"); }
bool WouldWait() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

// OpenSSL's own socket BIO would raise SIGPIPE, and send each record in a packet of its own.
struct Stream::Session {
  ~Session() { SSL_free(ssl); }

  static Session& Of(BIO* bio) { return *static_cast<Session*>(BIO_get_data(bio)); }

  static int Finish(BIO* bio, ssize_t result, int direction) {
    BIO_clear_retry_flags(bio);
    if (result < 0 && WouldWait()) {
      BIO_set_flags(bio, direction | BIO_FLAGS_SHOULD_RETRY);
    } else if (result <= 0) {
      Of(bio).broken = result == 0 ? HungUp() : absl::UnavailableError(ErrnoText(errno));
    }
    return static_cast<int>(result);
  }

  static const BIO_METHOD* Method() {
    static const BIO_METHOD* const method = [] {
      BIO_METHOD* const made = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "hotrow");
      BIO_meth_set_read(made, [](BIO* bio, char* data, int bytes) {
        return Finish(bio, recv(Of(bio).fd, data, bytes, MSG_DONTWAIT), BIO_FLAGS_READ);
      });
      BIO_meth_set_write(made, [](BIO* bio, const char* data, int bytes) {
        const int flags = MSG_DONTWAIT | MSG_NOSIGNAL | (Of(bio).more_follows ? MSG_MORE : 0);
        return Finish(bio, send(Of(bio).fd, data, bytes, flags), BIO_FLAGS_WRITE);
      });
      BIO_meth_set_ctrl(made, [](BIO* bio, int command, long /*number*/, void* /*data*/) -> long {
        return command == BIO_CTRL_FLUSH || (command == BIO_CTRL_EOF && !Of(bio).broken.ok());
      });
      return made;
    }();
    return method;
  }

  int fd = -1;
  SSL* ssl = nullptr;
  bool more_follows = false;
  absl::Status broken;
};

Stream::Stream(UniqueFd socket) : socket_(std::move(socket)) {}
Stream::~Stream() = default;

std::string Stream::PeerHost() const {
  Endpoint peer = {.length = sizeof peer.storage};
  char host[NI_MAXHOST] = "an unknown host";
  if (getpeername(fd(), peer.get(), &peer.length) == 0) {
    getnameinfo(peer.get(), peer.length, host, sizeof host, nullptr, 0, NI_NUMERICHOST);
  }
  return host;
}

std::chrono::milliseconds Stream::Silence() const {
  tcp_info info{};
  socklen_t length = sizeof info;
  getsockopt(fd(), IPPROTO_TCP, TCP_INFO, &info, &length);
  return std::chrono::milliseconds(std::min(info.tcpi_last_data_recv, info.tcpi_last_data_sent));
}

void Stream::StartSession(const TlsContext& tls) {
  session_ = std::make_unique<Session>();
  session_->fd = fd();
  session_->ssl = SSL_new(tls.get());
  BIO* const bio = BIO_new(Session::Method());
  HOTROW_CHECK(session_->ssl != nullptr && bio != nullptr);
  BIO_set_data(bio, session_.get());
  BIO_set_init(bio, 1);
  SSL_set_bio(session_->ssl, bio, bio);
}

absl::Status Stream::ConnectTls(const TlsContext& tls, const std::string& host, Deadline deadline) {
  StartSession(tls);
  SSL* const ssl = session_->ssl;
  SSL_set_connect_state(ssl);
  if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host.c_str()) != 1) {
    if (SSL_set1_host(ssl, host.c_str()) != 1) return Invalid("has a name that TLS cannot check");
    SSL_set_tlsext_host_name(ssl, host.c_str());
  }
  absl::Status status = ShakeHands(deadline);
  if (status.ok()) return status;
  if (const long code = SSL_get_verify_result(ssl); code != X509_V_OK) {
    return Error(absl::StatusCode::kUnauthenticated, "has a certificate that {}",
                 tls.Objection(code, host));
  }
  if (absl::IsUnavailable(status))
    return Annotate(status, "did not finish the TLS handshake, as at its limit of connections");
  return Error(absl::StatusCode::kFailedPrecondition,
               "does not speak TLS 1.3 ({}): start it with --tls-cert, or connect without a CA "
               "file, such as HOTROW_CA_FILE",
               Message(status));
}

absl::Status Stream::AcceptTls(const TlsContext& tls, Deadline deadline) {
  StartSession(tls);
  SSL_set_accept_state(session_->ssl);
  return ShakeHands(deadline);
}

absl::Status Stream::ShakeHands(Deadline deadline) {
  for (;;) {
    ERR_clear_error();
    if (SSL_do_handshake(session_->ssl) == 1) return absl::OkStatus();
    HOTROW_RETURN_IF_ERROR(TlsFailure().status());
    if (!Await(SSL_want_write(session_->ssl) ? POLLOUT : POLLIN, deadline)) return Silent();
  }
}

absl::StatusOr<bool> Stream::PeerSpeaksTls(Deadline deadline) const {
  uint8_t first = 0;
  if (!Await(POLLIN, deadline)) return Silent();
  if (recv(fd(), &first, 1, MSG_PEEK | MSG_DONTWAIT) != 1) return HungUp();
  return first == SSL3_RT_HANDSHAKE;
}

absl::StatusOr<size_t> Stream::TlsFailure() const {
  const int kind = SSL_get_error(session_->ssl, 0);
  if (kind == SSL_ERROR_WANT_READ || kind == SSL_ERROR_WANT_WRITE) return 0;
  const std::string cause = TakeTlsError();
  if (!session_->broken.ok()) return session_->broken;
  return kind == SSL_ERROR_ZERO_RETURN ? HungUp() : absl::FailedPreconditionError(cause);
}

absl::StatusOr<size_t> Stream::Receive(std::span<iovec> targets) {
  if (session_ == nullptr) {
    msghdr message = {.msg_iov = targets.data(), .msg_iovlen = targets.size()};
    const ssize_t got = recvmsg(fd(), &message, MSG_DONTWAIT);
    if (got > 0) return got;
    if (got == 0) return HungUp();
    if (WouldWait()) return 0;
    return absl::UnavailableError(ErrnoText(errno));
  }
  size_t total = 0;
  ERR_clear_error();
  for (const iovec& target : targets) {
    if (target.iov_len == 0) continue;
    size_t got = 0;
    if (SSL_read_ex(session_->ssl, target.iov_base, target.iov_len, &got) != 1) return TlsFailure();
    total += got;
    if (got < target.iov_len || SSL_pending(session_->ssl) == 0) break;
  }
  return total;
}

absl::StatusOr<size_t> Stream::Send(std::span<iovec> pieces) {
  if (session_ == nullptr) {
    const msghdr message = {.msg_iov = pieces.data(), .msg_iovlen = pieces.size()};
    const ssize_t sent = sendmsg(fd(), &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent >= 0 || WouldWait()) return std::max<ssize_t>(sent, 0);
    return absl::UnavailableError(ErrnoText(errno));
  }
  size_t all = 0;
  for (const iovec& piece : pieces) all += piece.iov_len;
  size_t total = 0;
  ERR_clear_error();
  for (const iovec& piece : pieces) {
    for (size_t at = 0, sent = 0; at < piece.iov_len; at += sent, total += sent) {
      const size_t record = std::min<size_t>(piece.iov_len - at, SSL3_RT_MAX_PLAIN_LENGTH);
      session_->more_follows = total + record < all;
      if (SSL_write_ex(session_->ssl, static_cast<char*>(piece.iov_base) + at, record, &sent) !=
          1) {
        HOTROW_RETURN_IF_ERROR(TlsFailure().status());
        return total;
      }
    }
  }
  return total;
}

bool Stream::HasBufferedInput() const {
  return session_ != nullptr && SSL_has_pending(session_->ssl) == 1;
}

bool Stream::Await(int16_t events, Deadline deadline) const {
  pollfd event = {fd(), events};
  do {
    if (poll(&event, 1, deadline.next_check().remaining_ms()) > 0) return true;
  } while (!deadline.expired());
  return false;
}

}  // namespace hotrow
