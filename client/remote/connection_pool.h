#ifndef HOTROW_CLIENT_REMOTE_CONNECTION_POOL_H_
#define HOTROW_CLIENT_REMOTE_CONNECTION_POOL_H_

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "common/address.h"
#include "common/mutex.h"
#include "thrift/dial.h"
#include "wire/Hotrow.h"

namespace hotrow::internal {

// Carries one call at a time.
struct Connection {
  explicit Connection(wire::Channel dialled)
      : channel(std::move(dialled)), client(channel.protocol) {}

  wire::Channel channel;
  wire::HotrowClient client;
};

// One process's connections to one server, made as calls need them and kept for later ones.
// Thread-safe.
class ConnectionPool {
 public:
  ConnectionPool(Address address, wire::Credentials credentials)
      : address_(std::move(address)), credentials_(std::move(credentials)) {}

  const std::string& address() const { return address_text_; }

  // An idle connection or a new one. Fails as Dial does. Sets `hung_up` if the server has ended
  // an idle one, as it does when it restarts.
  absl::StatusOr<std::unique_ptr<Connection>> Take(Deadline deadline, bool& hung_up, bool& reached);

  // Only for a connection whose last call ended with a whole reply.
  void Return(std::unique_ptr<Connection> connection);

  // For a short while after a server has failed to answer, others are asked before it.
  void Suspect();
  bool suspected() const { return !suspected_until_.load().expired(); }

 private:
  std::unique_ptr<Connection> TakeIdle();

  const Address address_;
  const wire::Credentials credentials_;
  const std::string address_text_ = address_.ToString();
  std::atomic<Deadline> suspected_until_{Deadline::After({})};
  Mutex mutex_;
  std::vector<std::unique_ptr<Connection>> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_REMOTE_CONNECTION_POOL_H_
