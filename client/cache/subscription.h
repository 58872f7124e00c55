#ifndef HOTROW_CLIENT_CACHE_SUBSCRIPTION_H_
#define HOTROW_CLIENT_CACHE_SUBSCRIPTION_H_

#include <functional>
#include <thread>
#include <vector>

#include "client/cache/freshness.h"
#include "client/session.h"

namespace hotrow::internal {

// Follows the change feed of some tables, with a thread for each node, and keeps `freshness` true.
// It never fails: while a shard cannot be polled, that shard is just not confirmed.
class Subscription {
 public:
  // Carries a page's changes out on the cache. It is called from several threads.
  using Apply = std::function<void(const ChangePage&, const Session::Call&)>;

  // Returns when every shard is followed, or that has failed once, or after two seconds. The
  // references must outlive this. A poll waits for up to `wait`.
  Subscription(Session& session, std::vector<TableInfo> tables, Deadline::Clock::duration wait,
               Freshness& freshness, Apply apply);
  // Waits for the polls under way.
  ~Subscription();

 private:
  struct Followed {
    FeedCursor cursor;
    bool polled = false;  // By one thread at a time, even while the groups change.
  };

  void Follow(size_t group);
  // Returns whether the groups have changed.
  bool Regroup() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Moves the cursors on, and returns whether the node served all their shards.
  bool Poll(std::vector<FeedCursor>& cursors);

  Session& session_;
  const std::vector<TableInfo> tables_;
  const Deadline::Clock::duration wait_;
  Freshness& freshness_;
  const Apply apply_;

  Mutex mutex_;
  CondVar changed_;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  CondVar started_;
  bool has_failed_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<Followed> shards_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::vector<uint32_t>> groups_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::thread> threads_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CACHE_SUBSCRIPTION_H_
