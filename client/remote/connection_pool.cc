#include "client/remote/connection_pool.h"

#include "common/status.h"

namespace hotrow::internal {

absl::StatusOr<std::unique_ptr<Connection>> ConnectionPool::Take(Deadline deadline, bool& hung_up,
                                                                 bool& reached) {
  while (std::unique_ptr<Connection> connection = TakeIdle()) {
    // A write sent to a server that has gone would count as one that may have happened.
    if (!connection->channel.socket->IsStale()) return connection;
    hung_up = true;
  }
  HOTROW_ASSIGN_OR_RETURN(wire::Channel channel,
                          wire::Dial(address_, credentials_, deadline, &reached));
  return std::make_unique<Connection>(std::move(channel));
}

void ConnectionPool::Return(std::unique_ptr<Connection> connection) {
  constexpr size_t kMostIdle = 64;
  const MutexLock lock(mutex_);
  if (idle_.size() < kMostIdle) idle_.push_back(std::move(connection));
}

void ConnectionPool::Suspect() { suspected_until_ = Deadline::After(std::chrono::seconds(3)); }

std::unique_ptr<Connection> ConnectionPool::TakeIdle() {
  const MutexLock lock(mutex_);
  if (idle_.empty()) return nullptr;
  std::unique_ptr<Connection> connection = std::move(idle_.back());
  idle_.pop_back();
  return connection;
}

}  // namespace hotrow::internal
