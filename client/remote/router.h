#ifndef HOTROW_CLIENT_REMOTE_ROUTER_H_
#define HOTROW_CLIENT_REMOTE_ROUTER_H_

#include <atomic>
#include <memory>
#include <vector>

#include "client/per_process.h"
#include "client/remote/connection_pool.h"
#include "common/cluster_backend.h"

namespace hotrow::internal {

using PoolPtr = std::shared_ptr<ConnectionPool>;

// The servers that a process knows of at one moment. It never changes.
struct Topology {
  bool routed() const { return !routes.primaries.empty(); }

  Routes routes;  // With its nodes sorted by name. Empty until some have been fetched.
  // One for each of the routes' nodes, and then one for each other address of the target.
  std::vector<PoolPtr> pools;
};

using TopologyPtr = std::shared_ptr<const Topology>;

// Knows the servers behind a target, and whether they are a cluster. Once they are, they stay one.
// A forked child starts with its parent's routes, and with no connections. Thread-safe.
class Router {
 public:
  Router(std::vector<Address> seeds, wire::Credentials credentials)
      : seeds_(std::move(seeds)), credentials_(std::move(credentials)) {}
  ~Router() { delete routes_.load(); }

  bool clustered() const { return clustered_; }
  TopologyPtr topology();

  // The server for calls that any can take: the same one, until it is passed over.
  PoolPtr Preferred();
  void PassOver(const PoolPtr& pool);

  // Takes a server's word on whether it is a node of a cluster.
  void Learn(bool clustered);
  // Whether a lone server may have restarted as a node of a cluster. A refresh settles that.
  bool unsure() { return !clustered_ && local_.get().unsure; }
  void BecomeUnsure() { local_.get().unsure = true; }

  // Asks a few servers for newer routes, unless another thread has begun to since `since`, whose
  // result is then shared. Silent servers hold it up for one PatienceAfter in all. The error says
  // why none gave any routes.
  absl::Status Refresh(Deadline::Clock::time_point since, Deadline deadline);

  // Now and then asks a node that has just answered for its routes. Nothing else tells of a node
  // that has joined as a backup, and once it takes over, those that knew of it may all be gone.
  void KeepUpWith(const PoolPtr& pool, Deadline deadline);

  // Whether `pool`'s server gives no sign of life while another does.
  bool IsSilentAlone(const PoolPtr& pool, Deadline deadline);

 private:
  struct Local {
    std::atomic<bool> unsure{true};
    std::atomic<Deadline::Clock::time_point> kept_up{Deadline::Clock::now()};
    Mutex mutex;
    TopologyPtr topology ABSL_GUARDED_BY(mutex);  // Made at first use, as is `preferred`.
    PoolPtr preferred ABSL_GUARDED_BY(mutex);
    size_t turn ABSL_GUARDED_BY(mutex) = 0;

    CondVar refresh_ended;
    bool refreshing ABSL_GUARDED_BY(mutex) = false;
    // Of the last refresh that ended.
    Deadline::Clock::time_point refresh_began ABSL_GUARDED_BY(mutex);
    absl::Status refresh_status ABSL_GUARDED_BY(mutex);
    // Spent on refreshes since one was last answered. Only for the thread that refreshes.
    Deadline::Clock::duration in_vain{};
  };

  void Prepare(Local& local) ABSL_EXCLUSIVE_LOCKS_REQUIRED(local.mutex);
  // The servers in the order in which to ask them, without those suspected unless all are.
  std::vector<PoolPtr> Candidates(const PoolPtr& except = nullptr);
  absl::Status AskAround(Deadline deadline);
  // False if the routes are not news.
  bool Adopt(Routes routes, const PoolPtr& source);

  const std::vector<Address> seeds_;
  const wire::Credentials credentials_;
  std::atomic<bool> clustered_{false};
  // An owned copy of the newest routes, used under Local's mutex. Unlike Local it is whole at every
  // instant, so a forked child can read it.
  std::atomic<const Routes*> routes_{nullptr};
  PerProcess<Local> local_;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_REMOTE_ROUTER_H_
