// The worker cache's rows in GPU memory: opening a GPU, and joining lookups to the updater.

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "client/cache/cache_device.h"
#include "client/cache/raise_to.h"
#include "client/cuda/cache_kernels.h"
#include "client/cuda/choose_gpu.h"
#include "client/cuda/geometry.h"
#include "client/cuda/reader.h"
#include "client/cuda/runtime.h"
#include "client/cuda/updater.h"
#include "client/cuda/workspace_pool.h"
#include "common/mutex.h"
#include "common/status.h"

namespace hotrow::gpu {
namespace {

// Lookups share nothing with the updater on the host but the pool's epochs. If an update fails,
// rows that should be gone may remain, so every later call fails too.
class CudaDevice final : public internal::CacheDevice {
 public:
  CudaDevice(int ordinal, Geometry geometry)
      : ordinal_(ordinal),
        geometry_(std::move(geometry)),
        updater_(std::in_place, geometry_, *pool_) {}

  ~CudaDevice() override {
    const ScopedDevice device(ordinal_);
    pool_.reset();  // First, as it waits for the lookups that were given up.
    updater_.reset();
  }

  absl::Status Open() { return updater_->Open(); }

  absl::StatusOr<internal::LookupCounts> Lookup(const Query& query, Fetch fetch) override {
    if (failed_) return failure_;
    const ScopedDevice device(ordinal_);
    HOTROW_RETURN_IF_ERROR(device.status());
    return ReadRows(ordinal_, geometry_, updater_->cache(), *pool_, query, fetch);
  }

  bool CollectMisses() override {
    const ScopedDevice device(ordinal_);
    return pool_->Recover();
  }

  absl::Status Admit(uint64_t number, std::span<const internal::RowBatch> batches, Stamp stamp,
                     Demand demand) override {
    for (const internal::RowBatch& batch : batches) {
      HOTROW_CHECK(batch.rows.size() ==
                   batch.keys.size() * geometry_.tables.at(batch.table).format.words);
    }
    HOTROW_RETURN_IF_ERROR(Update([&] { return updater_->Admit(batches, stamp, demand); }));
    queued_ = number;
    return absl::OkStatus();
  }

  bool updates_wait() const override { return true; }

  uint64_t published() override {
    const uint64_t queued = queued_;
    if (published_ < queued) {
      const ScopedDevice device(ordinal_);
      if (updater_->idle()) internal::RaiseTo(published_, queued);
    }
    return published_;
  }

  absl::Status Invalidate(uint32_t table, std::span<const Key> keys) override {
    HOTROW_CHECK(table < geometry_.tables.size());
    return Update([&] { return updater_->Remove(table, keys); });
  }

  absl::StatusOr<std::vector<size_t>> Holds(uint32_t table, std::span<const Key> keys) override {
    HOTROW_CHECK(table < geometry_.tables.size());
    absl::StatusOr<std::vector<size_t>> held;
    HOTROW_RETURN_IF_ERROR(Update([&] {
      held = updater_->Holds(table, keys);
      return held.status();
    }));
    return held;
  }

  absl::Status ForEachKey(KeyVisitor visit) override {
    std::vector<ListedRow> rows;
    uint64_t entry = 0;
    do {
      HOTROW_RETURN_IF_ERROR(Update([&] { return updater_->List(entry, rows); }));
      for (const ListedRow& row : rows) {
        if (row.exists != 0) HOTROW_RETURN_IF_ERROR(visit(row.table, row.key, row.uses));
      }
    } while (!rows.empty());
    return absl::OkStatus();
  }

  uint64_t rows() override {
    uint64_t rows = 0;
    Update([&] {
      HOTROW_RETURN_IF_ERROR(updater_->Finish());
      rows = updater_->rows();
      return absl::OkStatus();
    }).IgnoreError();  // A cache that has failed holds nothing of use.
    return rows;
  }

  std::string name() const override { return fmt::format("cuda:{}", ordinal_); }

 private:
  // Runs `work`, which may use the updater.
  absl::Status Update(absl::FunctionRef<absl::Status()> work) {
    MutexLock lock(update_mutex_);
    if (failed_) return failure_;
    const ScopedDevice device(ordinal_);
    absl::Status status = device.status();
    // Seeing the last update out here keeps `published` moving when the updater is never idle.
    if (status.ok()) status = updater_->Finish();
    if (status.ok()) {
      internal::RaiseTo(published_, queued_);
      status = work();
    }
    if (!status.ok()) {
      failure_ =
          Annotate(status, fmt::format("the cache on {} failed and must be made anew", name()));
      failed_ = true;
    }
    return status;
  }

  const int ordinal_;
  const Geometry geometry_;
  // Optional only so that they can be destroyed while their GPU is current.
  std::optional<WorkspacePool> pool_{std::in_place};
  std::optional<Updater> updater_;

  Mutex update_mutex_;
  absl::Status failure_;  // Written once, before `failed_`.
  std::atomic<bool> failed_ = false;
  std::atomic<uint64_t> queued_ = 0;  // The last Admit whose work is all on the stream.
  std::atomic<uint64_t> published_ = 0;
};

absl::StatusOr<std::unique_ptr<internal::CacheDevice>> OpenOn(int ordinal, Geometry geometry) {
  const ScopedDevice current(ordinal);
  HOTROW_RETURN_IF_ERROR(current.status());
  HOTROW_RETURN_IF_ERROR(PreloadStatus(PreloadCacheKernels(), ordinal));
  auto device = std::make_unique<CudaDevice>(ordinal, std::move(geometry));
  HOTROW_RETURN_IF_ERROR(device->Open());
  return device;
}

}  // namespace
}  // namespace hotrow::gpu

namespace hotrow::internal {

absl::StatusOr<std::unique_ptr<CacheDevice>> OpenCudaDevice(int ordinal,
                                                            const CacheDeviceOptions& options) {
  HOTROW_ASSIGN_OR_RETURN(ordinal, gpu::ChooseGpu(ordinal));
  HOTROW_ASSIGN_OR_RETURN(gpu::Geometry geometry, gpu::Geometry::For(options));
  auto device = gpu::OpenOn(ordinal, std::move(geometry));
  if (!device.ok()) return Annotate(device.status(), fmt::format("cuda:{}", ordinal));
  return device;
}

}  // namespace hotrow::internal
