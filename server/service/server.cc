// Thrift's own servers are not used. TThreadedServer stops for good when accept fails for lack of
// file descriptors, and neither it nor TNonblockingServer can hold a frame back until there is
// memory for it.

#include "server/service/server.h"

#include <sys/socket.h>

#include <atomic>
#include <list>
#include <thread>

#include "common/logging.h"
#include "server/service/connection.h"
#include "server/service/listener.h"
#include "server/service/peer_transport.h"

namespace hotrow::service {
namespace {

class ThreadedServer final : public Server {
 public:
  ThreadedServer(Listener listener, std::unique_ptr<engine::Engine> engine,
                 cluster::ClusterEngine* node, const ServerOptions& options)
      : listener_(std::move(listener)),
        engine_(std::move(engine)),
        node_(node),
        max_connections_(options.max_connections),
        // The allocator takes as much again.
        gates_(engine::MemoryPlan(options.engine.memory_bytes).request_bytes / 2, options.work),
        acceptor_([this] { AcceptConnections(); }) {}

  ~ThreadedServer() override { HangUp(); }

  const Address& address() const override { return listener_.address; }

  absl::Status Stop() override {
    if (node_ != nullptr) node_->Leave();
    HangUp();
    absl::Status status = engine_->Close(Deadline::After(std::chrono::minutes(10)));
    engine_.reset();
    return status;
  }

 private:
  struct Connection {
    std::optional<wire::Channel> channel;  // Unset once the thread is done with it.
    std::thread thread;
    std::string refusal;
  };

  void AcceptConnections() {
    bool failing = false;
    while (!stopping_) {
      UniqueFd fd(accept4(listener_.socket.get(), nullptr, nullptr, SOCK_CLOEXEC));
      const int error = errno;
      if (fd.valid()) {
        failing = false;
        Serve(wire::Channel(std::move(fd)));
      } else if (!stopping_ && error != EINTR && error != ECONNABORTED) {
        if (!std::exchange(failing, true))
          LogWarning("cannot accept connections: " + ErrnoText(error));
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
      }
    }
  }

  void Serve(const wire::Channel& channel) {
    const MutexLock lock(mutex_);
    connections_.remove_if([](Connection& connection) {
      if (!connection.channel) connection.thread.join();
      return !connection.channel;
    });
    // Clients that take every connection must not cut the nodes off from each other.
    const size_t for_peers = node_ != nullptr ? 512 : 0;
    std::string refusal;
    if (connections_.size() >= max_connections_) {
      refusal = fmt::format("the server has its limit of {} connections", max_connections_);
    }
    if (connections_.size() >= max_connections_ + for_peers) {
      gates_.queue.CountRefused();
      return TurnAway(channel, refusal);
    }
    Connection& connection = connections_.emplace_back(Connection{channel, {}, std::move(refusal)});
    try {
      connection.thread = std::thread([this, &connection] { RunConnection(connection); });
    } catch (const std::system_error& error) {
      connections_.pop_back();
      TurnAway(channel, fmt::format("the server cannot start a thread: {}", error.what()));
    }
  }

  void RunConnection(Connection& connection) {
    ServeConnection(*connection.channel, {*engine_, node_, gates_, stopping_, connection.refusal});
    const MutexLock lock(mutex_);
    connection.channel.reset();
  }

  void HangUp() {
    if (stopping_.exchange(true)) return;
    if (node_ != nullptr) node_->Stop();
    shutdown(listener_.socket.get(), SHUT_RDWR);
    acceptor_.join();
    std::list<Connection> connections;
    {
      const MutexLock lock(mutex_);
      // A connection that is waiting for a call sees its end; one within a call can still reply.
      for (const Connection& connection : connections_) {
        if (connection.channel) shutdown(connection.channel->socket->fd(), SHUT_RD);
      }
      connections.splice(connections.end(), connections_);
    }
    for (Connection& connection : connections) connection.thread.join();
  }

  const Listener listener_;
  std::unique_ptr<engine::Engine> engine_;
  cluster::ClusterEngine* const node_;  // The same, or null on a lone node.
  const size_t max_connections_;
  Gates gates_;
  std::atomic<bool> stopping_{false};
  Mutex mutex_;
  std::list<Connection> connections_ ABSL_GUARDED_BY(mutex_);
  std::thread acceptor_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options) {
  if (options.max_connections == 0) return Invalid("max_connections must be at least 1");
  if (options.work.max_writes == 0) return Invalid("max_writes must be at least 1");
  HOTROW_RETURN_IF_ERROR(ValidateEngineOptions(options.engine));
  HOTROW_ASSIGN_OR_RETURN(Listener listener, Listener::Open(options.listen));
  std::unique_ptr<engine::Engine> engine;
  cluster::ClusterEngine* node = nullptr;
  if (options.cluster) {
    const cluster::ClusterOptions& wanted = *options.cluster;
    HOTROW_ASSIGN_OR_RETURN(
        auto joined, cluster::ClusterEngine::Open(
                         options.engine, wanted, listener.address,
                         options.open_map_store(wanted.etcd, wanted.cluster), MakePeerTransport()));
    node = joined.get();
    engine = std::move(joined);
  } else {
    HOTROW_ASSIGN_OR_RETURN(engine, engine::Engine::Open(options.engine));
  }
  if (!listener.is_loopback) {
    LogWarning(
        fmt::format("listening on {} without authentication or encryption: whoever can reach "
                    "it can read and change every table",
                    listener.address.ToString()));
  }
  return std::make_unique<ThreadedServer>(std::move(listener), std::move(engine), node, options);
}

}  // namespace hotrow::service
