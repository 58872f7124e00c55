// Thrift's own servers are not used. TThreadedServer stops for good when accept fails for lack of
// file descriptors, and neither it nor TNonblockingServer can hold a frame back until there is
// memory for it.

#include "server/service/server.h"

#include <sys/socket.h>

#include <atomic>
#include <list>
#include <thread>

#include "common/logging.h"
#include "common/net/descriptors.h"
#include "common/net/listener.h"
#include "server/service/connection.h"
#include "server/service/monitor.h"
#include "server/service/peer_transport.h"
#include "server/service/service_status.h"

namespace hotrow::service {
namespace {

// A connection has a thread, and a small frame that no gate counts. They must fit in what the
// memory guarantee allows beyond the budget.
uint32_t ConnectionsWithinBudget(const ServerOptions& options) {
  const uint64_t each = options.security.tls_cert.empty() ? 48 * kKiB : 80 * kKiB;
  return std::min<uint64_t>(1024, (16 * kMiB + options.engine.memory_bytes / 16) / each);
}

std::string DescriptorShortage(const DescriptorShares& shares) {
  return fmt::format(
      "the server has a limit of {} connections, since it may open only {} files: raise its "
      "`ulimit -n`",
      shares.for_clients(), shares.limit);
}

// What is there before the store is open.
struct Front {
  Listener listener;
  std::unique_ptr<Guard> guard;
  std::unique_ptr<Monitor> monitor;  // Or null.
};

absl::StatusOr<Front> OpenFront(const ServerOptions& options) {
  Front front;
  std::optional<std::string> node_host;
  if (options.cluster) node_host = options.cluster->advertise.value_or(options.listen).host;
  if (node_host == "0.0.0.0" || node_host == "::") node_host.reset();  // The node refuses those.
  HOTROW_ASSIGN_OR_RETURN(front.guard, Guard::Create(options.security, node_host));
  HOTROW_ASSIGN_OR_RETURN(front.listener, Listener::Open(options.listen));
  HOTROW_RETURN_IF_ERROR(front.guard->CheckListener(front.listener));
  if (!options.http) return front;
  HOTROW_ASSIGN_OR_RETURN(Listener http, Listener::Open(*options.http));
  HOTROW_RETURN_IF_ERROR(front.guard->CheckListener(http));
  front.monitor = std::make_unique<Monitor>(
      std::move(http), *front.guard,
      options.cluster ? options.cluster->node : front.listener.address.ToString(),
      options.engine.directory);
  return front;
}

class ThreadedServer final : public Server {
 public:
  ThreadedServer(Front front, std::unique_ptr<engine::Engine> engine, cluster::ClusterEngine* node,
                 const ServerOptions& options)
      : listener_(std::move(front.listener)),
        guard_(std::move(front.guard)),
        monitor_(std::move(front.monitor)),
        engine_(std::move(engine)),
        node_(node),
        max_connections_(options.max_connections.value_or(ConnectionsWithinBudget(options))),
        // The allocator takes as much again.
        gates_(engine::MemoryPlan(options.engine.memory_bytes).request_bytes / 2, options.work),
        acceptor_([this] { AcceptConnections(); }) {
    if (const auto shares = DescriptorShares::OfProcess();
        shares.for_clients() < max_connections_) {
      LogWarning(DescriptorShortage(shares));
    }
    if (monitor_ == nullptr) return;
    monitor_->Watch({[this](cluster::ViewDetail detail) { return View(detail); },
                     [this] { return WholeStatus(); }, [this] { return CountConnections(); }});
  }

  ~ThreadedServer() override { HangUp(); }

  const Address& address() const override { return listener_.address; }

  std::string http_url() const override { return monitor_ ? monitor_->url() : ""; }
  absl::Status Reload() override { return guard_->Reload(); }
  bool AwaitsRebuild() override { return node_ != nullptr && node_->AwaitsRebuild(); }

  absl::Status Stop() override {
    if (monitor_ != nullptr) monitor_->NoteStopping();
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

  static Deadline MonitorDeadline() { return Deadline::After(std::chrono::seconds(8)); }

  absl::StatusOr<StoreStatus> WholeStatus() {
    HOTROW_ASSIGN_OR_RETURN(StoreStatus status, engine_->GetStatus(MonitorDeadline()));
    AddServiceStatus(gates_.queue, guard_.get(), status);
    return status;
  }

  absl::StatusOr<cluster::NodeView> View(cluster::ViewDetail detail) {
    cluster::NodeView view;
    if (node_ != nullptr) {
      HOTROW_ASSIGN_OR_RETURN(view, node_->View(detail));
    } else {
      auto& lone = static_cast<engine::LocalEngine&>(*engine_);
      HOTROW_ASSIGN_OR_RETURN(view.store, detail.rows
                                              ? lone.GetStatus(MonitorDeadline())
                                              : lone.replicas().StatusOf({}, MonitorDeadline()));
    }
    gates_.queue.AddCountsTo(view.store.overload);
    return view;
  }

  size_t CountConnections() {
    const MutexLock lock(mutex_);
    return std::ranges::count_if(connections_, [](const auto& c) { return c.channel.has_value(); });
  }

  void AcceptConnections() {
    for (UniqueFd fd; (fd = listener_.Accept(stopping_)).valid();)
      Serve(wire::Channel(std::move(fd)));
  }

  // A handshake would hold up the acceptor, so with TLS the client only sees the end.
  void TurnAwayAtOnce(const wire::Channel& channel, const std::string& reason) const {
    if (guard_->tls() == nullptr) TurnAway(channel, reason);
  }

  void Serve(const wire::Channel& channel) {
    const MutexLock lock(mutex_);
    connections_.remove_if([](Connection& connection) {
      if (!connection.channel) connection.thread.join();
      return !connection.channel;
    });
    const DescriptorShares shares = DescriptorShares::OfProcess();
    const size_t for_clients = std::min<uint64_t>(max_connections_, shares.for_clients());
    // Clients that take every connection must not cut the nodes off from each other.
    const size_t for_peers = node_ != nullptr ? shares.for_peers() : 0;
    std::string refusal;
    if (connections_.size() >= max_connections_) {
      refusal = fmt::format("the server has its limit of {} connections", max_connections_);
    } else if (connections_.size() >= for_clients) {
      refusal = DescriptorShortage(shares);
    }
    if (connections_.size() >= for_clients + for_peers) {
      gates_.queue.CountRefused();
      return TurnAwayAtOnce(channel, refusal);
    }
    Connection& connection = connections_.emplace_back(Connection{channel, {}, std::move(refusal)});
    try {
      connection.thread = std::thread([this, &connection] { RunConnection(connection); });
    } catch (const std::system_error& error) {
      connections_.pop_back();
      TurnAwayAtOnce(channel, fmt::format("the server cannot start a thread: {}", error.what()));
    }
  }

  void RunConnection(Connection& connection) {
    ServeConnection(*connection.channel, {*engine_, node_, gates_, stopping_, connection.refusal,
                                          guard_.get(), monitor_ ? &monitor_->calls() : nullptr});
    const MutexLock lock(mutex_);
    connection.channel.reset();
  }

  void HangUp() {
    if (stopping_.exchange(true)) return;
    if (node_ != nullptr) node_->Stop();
    if (monitor_ != nullptr) monitor_->LetGo();
    listener_.Interrupt();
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
  const std::unique_ptr<Guard> guard_;
  const std::unique_ptr<Monitor> monitor_;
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
  if (options.max_connections == 0U) return Invalid("max_connections must be at least 1");
  if (options.work.max_writes == 0) return Invalid("max_writes must be at least 1");
  HOTROW_RETURN_IF_ERROR(ValidateEngineOptions(options.engine));
  HOTROW_ASSIGN_OR_RETURN(Front front, OpenFront(options));
  std::unique_ptr<engine::Engine> engine;
  cluster::ClusterEngine* node = nullptr;
  if (options.cluster) {
    const cluster::ClusterOptions& wanted = *options.cluster;
    HOTROW_ASSIGN_OR_RETURN(auto joined, cluster::ClusterEngine::Open(
                                             options.engine, wanted, front.listener.address,
                                             options.open_map_store(wanted.etcd, wanted.cluster),
                                             MakePeerTransport(front.guard.get())));
    node = joined.get();
    engine = std::move(joined);
  } else {
    HOTROW_ASSIGN_OR_RETURN(engine, engine::Engine::Open(options.engine));
  }
  return std::make_unique<ThreadedServer>(std::move(front), std::move(engine), node, options);
}

}  // namespace hotrow::service
