#ifndef HOTROW_CLIENT_REMOTE_EXCHANGE_H_
#define HOTROW_CLIENT_REMOTE_EXCHANGE_H_

#include <functional>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "client/remote/connection_pool.h"

namespace hotrow::internal {

using SendRequest = absl::FunctionRef<void(wire::HotrowClient&, const wire::Call&)>;
using ReceiveReply = absl::FunctionRef<void(wire::HotrowClient&)>;

// One attempt at one call, in two steps so that a thread can have several under way. Thrift's
// exceptions end here. Not thread-safe.
class Exchange {
 public:
  // The pool must outlive the exchange.
  Exchange(ConnectionPool& pool, Deadline deadline) : pool_(pool), deadline_(deadline) {}

  // `gives_up`, unless null, is asked a few times a second while the server keeps either step
  // waiting.
  void Send(SendRequest send, Deadline connect_by, std::function<bool()> gives_up);
  // Does nothing if Send failed.
  void Receive(ReceiveReply receive);

  // Unavailable if another attempt may do better.
  const absl::Status& status() const { return status_; }
  bool connected() const { return connected_; }
  // Whether the server's certificate or our token was not taken, so that no call was sent.
  bool denied() const { return denied_; }
  bool answered() const { return answered_; }
  // Whether the attempt failed, and yet the server may have acted on it.
  bool in_doubt() const { return in_doubt_; }
  // Whether there was a sign that the server is not the process that it was.
  bool server_may_have_restarted() const { return hung_up_ || !answered_; }

 private:
  void Catching(absl::FunctionRef<void()> step);
  void EndAnswered(absl::Status status);
  void EndUnanswered(absl::StatusCode code, std::string_view what);

  ConnectionPool& pool_;
  const Deadline deadline_;
  std::unique_ptr<Connection> connection_;
  absl::Status status_;
  bool hung_up_ = false;
  bool connected_ = false;
  bool denied_ = false;
  bool answered_ = false;
  bool in_doubt_ = false;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_REMOTE_EXCHANGE_H_
