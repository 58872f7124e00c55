#ifndef HOTROW_CLIENT_CACHE_CACHED_TABLES_H_
#define HOTROW_CLIENT_CACHE_CACHED_TABLES_H_

#include <atomic>
#include <deque>
#include <span>
#include <vector>

#include "client/cache/cache_updater.h"
#include "client/followed_table.h"
#include "common/mutex.h"

namespace hotrow::internal {

// The generations that a cache reads. When tables are replaced, it moves on to all of the new ones
// in one switch, and has the rows of the old ones forgotten. Thread-safe.
class CachedTables {
 public:
  // `updater` must outlive this.
  CachedTables(std::span<const TableInfo> tables, CacheUpdater& updater);

  size_t size() const { return tables_.size(); }
  const TableInfo& operator[](size_t table) const { return tables_[table].now(); }
  // Whether it has been dropped, or replaced by one with other rows.
  bool is_lost(size_t table) const { return lost_[table]; }

  // A lookup has used the rows of one moment's tables if this was the same before it and after.
  uint64_t switches() const;

  // For when the store has said that one of the tables is no more.
  absl::Status CatchUp(const Session::Call& call);

 private:
  CacheUpdater& updater_;
  std::deque<FollowedTable> tables_;
  std::vector<std::atomic<bool>> lost_;
  mutable Mutex switch_mutex_;
  std::atomic<uint64_t> switches_{0};  // Odd during one.
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CACHE_CACHED_TABLES_H_
