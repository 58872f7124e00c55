#include <algorithm>
#include <atomic>

#include "client/cache/cache_device.h"
#include "client/cache/cpu_lookup.h"
#include "common/cgroup.h"
#include "common/status_macros.h"

namespace hotrow::internal {
namespace {

// The worker cache in host memory: the same RowCache as a server's host tier.
class CpuDevice final : public CacheDevice {
 public:
  explicit CpuDevice(std::unique_ptr<RowCache> cache) : cache_(std::move(cache)) {}
  ~CpuDevice() override { cache_->Abandon(); }

  absl::Status AddTable(const RowShape& shape) {
    HOTROW_ASSIGN_OR_RETURN(auto cached, cache_->AddTable(shape.words));
    tables_.push_back({shape, std::move(cached)});
    return absl::OkStatus();
  }

  absl::StatusOr<LookupCounts> Lookup(const Query& query, Fetch fetch) override {
    return LookUpOnCpu(*cache_, tables_, query, fetch);
  }

  bool CollectMisses() override { return false; }

  absl::Status Admit(uint64_t number, std::span<const RowBatch> batches, Stamp stamp,
                     Demand demand) override {
    const auto when_full = demand.missed ? RowCache::WhenFull::kEvict : RowCache::WhenFull::kSkip;
    for (const RowBatch& batch : batches) {
      cache_->Put(*tables_[batch.table].cached, batch.keys, batch.rows.data(), when_full, stamp,
                  batch.found.data(), demand.uses);
    }
    published_.store(number, std::memory_order_release);
    return absl::OkStatus();
  }

  bool updates_wait() const override { return false; }

  uint64_t published() override { return published_.load(std::memory_order_acquire); }

  absl::Status Invalidate(uint32_t table, std::span<const Key> keys) override {
    cache_->Erase(*tables_[table].cached, keys);
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<size_t>> Holds(uint32_t table, std::span<const Key> keys) override {
    return cache_->Holds(*tables_[table].cached, keys);
  }

  absl::Status ForEachKey(KeyVisitor visit) override {
    for (uint32_t table = 0; table < tables_.size(); ++table) {
      HOTROW_RETURN_IF_ERROR(cache_->ForEachRow(
          *tables_[table].cached, [&](Key key, uint8_t uses) { return visit(table, key, uses); }));
    }
    return absl::OkStatus();
  }

  uint64_t rows() override { return cache_->usage().rows; }
  std::string name() const override { return "cpu"; }

 private:
  const std::unique_ptr<RowCache> cache_;
  std::vector<CpuTable> tables_;
  std::atomic<uint64_t> published_{0};
};

}  // namespace

absl::StatusOr<std::unique_ptr<CacheDevice>> OpenCpuDevice(const CacheDeviceOptions& options) {
  HOTROW_RETURN_IF_ERROR(CheckBudgetFits("the cache's size", options.size_bytes));
  HOTROW_ASSIGN_OR_RETURN(auto cache, RowCache::Create(options.size_bytes));
  auto device = std::make_unique<CpuDevice>(std::move(cache));
  for (const RowShape& shape : options.tables) HOTROW_RETURN_IF_ERROR(device->AddTable(shape));
  return device;
}

}  // namespace hotrow::internal
