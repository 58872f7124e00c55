#ifndef HOTROW_COMMON_NET_STREAM_H_
#define HOTROW_COMMON_NET_STREAM_H_

#include <sys/uio.h>

#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "common/deadline.h"
#include "common/net/tls_context.h"
#include "common/unique_fd.h"

namespace hotrow {

// The bytes of a TCP connection, in the clear or through TLS. It raises no SIGPIPE, and closing it
// sends nothing, so a forked child may drop it. One thread at a time.
class Stream {
 public:
  explicit Stream(UniqueFd socket);
  ~Stream();
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  int fd() const { return socket_.get(); }
  std::string PeerHost() const;
  // For how long no data has crossed the network either way, however long it then lay unread.
  std::chrono::milliseconds Silence() const;

  // These two do the handshake. ConnectTls fails with Unavailable if another try may do better, and
  // its errors go on from the server's name.
  absl::Status ConnectTls(const TlsContext& tls, const std::string& host, Deadline deadline);
  absl::Status AcceptTls(const TlsContext& tls, Deadline deadline);
  // Waits for the peer's first byte, and leaves it unread.
  absl::StatusOr<bool> PeerSpeaksTls(Deadline deadline) const;

  // These two never wait, and return 0 if they would have to. After a short Send, the next must go
  // on with the same bytes.
  absl::StatusOr<size_t> Receive(std::span<iovec> targets);
  absl::StatusOr<size_t> Send(std::span<iovec> pieces);

  // Whether there is input that poll does not show.
  bool HasBufferedInput() const;
  // For POLLIN or POLLOUT. False if the deadline comes first.
  bool Await(int16_t events, Deadline deadline) const;

 private:
  struct Session;

  void StartSession(const TlsContext& tls);
  absl::Status ShakeHands(Deadline deadline);
  // 0 if the last operation has only to be repeated.
  absl::StatusOr<size_t> TlsFailure() const;

  UniqueFd socket_;
  std::unique_ptr<Session> session_;
};

}  // namespace hotrow

#endif  // HOTROW_COMMON_NET_STREAM_H_
