#ifndef HOTROW_CLIENT_CACHE_WORKER_CACHE_H_
#define HOTROW_CLIENT_CACHE_WORKER_CACHE_H_

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/cache/background_thread.h"
#include "client/cache/choose_device.h"
#include "client/cache/miss_queue.h"
#include "client/cache/row_keeper.h"
#include "client/cache/subscription.h"
#include "client/cache/warm_start.h"
#include "client/session.h"
#include "hotrow/cache.h"

namespace hotrow::internal {

inline constexpr uint64_t kSmallestCacheBytes = 64 * kKiB;

// What a worker cache does on any device: it checks lookups, says which rows are too old for them,
// and joins the device to the keeper, the change feed and its session's writes.
// Thread-safe, and no lookup waits for an update.
class WorkerCache final : public WriteListener, public FloorSource {
 public:
  using OpenDevice =
      absl::FunctionRef<absl::StatusOr<ChosenDevice>(std::string_view, const CacheDeviceOptions&)>;

  static absl::StatusOr<std::shared_ptr<WorkerCache>> Create(
      const std::shared_ptr<Session>& session, const std::vector<TableInfo>& tables,
      const CacheOptions& options, OpenDevice open_device = ChooseDevice);
  // With the names that lookups are to use for the tables.
  static absl::StatusOr<std::shared_ptr<WorkerCache>> CreateNamed(
      const std::shared_ptr<Session>& session, const std::map<std::string, TableInfo>& named,
      const CacheOptions& options, OpenDevice open_device = ChooseDevice);
  ~WorkerCache() override;

  absl::Status Lookup(std::span<const TableLookup> lookups, const CacheLookupOptions& options);
  absl::StatusOr<uint64_t> SaveHotKeys(const std::string& path);
  absl::StatusOr<uint64_t> Preload(const std::string& path, const CallOptions& options);
  // Fetches the keys that `other` holds under the same names, as Warmer::FromDevice does.
  absl::Status WarmFrom(WorkerCache& other, Seconds timeout, absl::FunctionRef<bool()> go_on);
  CacheStats stats() const;
  uint64_t changes() const { return changes_; }

  void SetFloors(std::span<CacheDevice::Part> parts) override;
  void OnWrite(uint64_t generation, std::span<const Key> keys) override;
  void OnDrop(uint64_t generation) override;

 private:
  WorkerCache(std::shared_ptr<Session> session, std::vector<TableInfo> tables, TableNames names,
              const CacheOptions& options, ChosenDevice chosen);

  // Sets `found_gone` if the store no longer has one of the tables.
  absl::StatusOr<LookupCounts> LookUpOnce(std::span<const TableLookup> lookups,
                                          const CacheLookupOptions& options,
                                          const Session::Call& call, bool& found_gone);
  absl::Status CheckProcess() const;
  absl::StatusOr<uint32_t> FindTable(std::string_view name) const;
  std::optional<uint32_t> FindGeneration(uint64_t generation) const;
  absl::StatusOr<CacheDevice::Part> PartFor(const TableLookup& lookup,
                                            const StampFloor& floor) const;

  void Subscribe();

  const std::shared_ptr<Session> session_;
  const std::vector<TableInfo> tables_;  // As they were at first.
  const TableNames names_;
  const CacheOptions options_;
  const uint64_t fork_depth_ = ForkDepth();
  const std::string device_name_;
  const std::string warning_;
  std::unique_ptr<CacheDevice> device_;
  Freshness freshness_;
  mutable CacheUpdater updater_;
  CachedTables current_;
  RowKeeper keeper_;
  Tally tally_;
  std::atomic<uint64_t> changes_{0};

  // Last, since their threads use the rest, and the others' may report to the queue.
  std::unique_ptr<MissQueue> miss_queue_;
  std::unique_ptr<BackgroundThread> admitter_;  // Stores the rows that lookups leave to it.
  std::unique_ptr<Subscription> subscription_;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CACHE_WORKER_CACHE_H_
