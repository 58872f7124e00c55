#ifndef HOTROW_CLIENT_CUDA_UPDATER_H_
#define HOTROW_CLIENT_CUDA_UPDATER_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "client/cuda/geometry.h"
#include "client/cuda/layout.h"
#include "client/cuda/runtime.h"
#include "client/cuda/slot_allocator.h"
#include "client/cuda/update_kernels.h"
#include "client/cuda/workspace_pool.h"
#include "hotrow/key.h"

namespace hotrow::gpu {

// Changes a cache's contents, on a stream of its own, one update at a time. The host hands each
// update free slots, and its kernels choose what to keep and report the slots that they retired.
//
// A slot goes from free to staged, published, retired and free again. The last step comes only
// after the host has seen the retiring update complete, and then every lookup registered until that
// moment end. The updater never waits for that: short of slots, it drops rows instead.
//
// Not thread-safe, except for idle(). After an error the contents are unknown.
class Updater {
 public:
  using Demand = internal::CacheDevice::Demand;

  // `geometry` and `lookups` must outlive it.
  Updater(const Geometry& geometry, WorkspacePool& lookups);

  // Allocates the cache, empty.
  absl::Status Open();
  const CacheView& cache() const { return cache_; }

  // The batches are of different tables. Returns with the last of its work queued.
  absl::Status Admit(std::span<const internal::RowBatch> batches, uint64_t stamp, Demand demand);
  // Returns when the keys are gone.
  absl::Status Remove(uint32_t table, std::span<const Key> keys);

  absl::StatusOr<std::vector<size_t>> Holds(uint32_t table, std::span<const Key> keys);

  // Sets `rows` to those of the next entries of the index, and moves `entry` past them. There are
  // none once it is at the end.
  absl::Status List(uint64_t& entry, std::vector<ListedRow>& rows);

  // Whether all work queued before this call has completed.
  bool idle() const { return completed_.reached(); }

  // Waits for the update in flight, and takes in its results.
  absl::Status Finish();
  uint64_t rows() const { return rows_; }  // As of the last Finish.

 private:
  // What a size class has lately asked for.
  struct ClassNeeds {
    uint64_t reserve = 0;  // Free slots to keep for replacements, which are made out of place.
    uint64_t contenders = 0;
    uint64_t contenders_uses = 0;
  };

  struct Challenge {
    SlotRun page;
    uint32_t uses_to_stay;
  };

  struct InFlight {
    std::optional<uint32_t> size_class;  // Unset for a removal.
    uint32_t free_count = 0;
    std::optional<Challenge> challenge;
  };

  struct RetiredSlot {
    Slot slot;
    uint64_t epoch;
  };

  UpdateTarget target() const { return {cache_, counters_.data(), retired_.data()}; }
  // Copies some of the batch's rows to position `at` of the next update.
  void Offer(const internal::RowBatch& batch, size_t first, size_t count, size_t at);
  absl::Status StartAdmit(uint32_t size_class, uint32_t count, uint64_t stamp, Demand demand);
  absl::Status Age(uint64_t offered_units);
  std::optional<Challenge> NextChallenge(uint32_t size_class);
  absl::Status Submit(const InFlight& update);
  void SettleAdmit(const InFlight& update, const UpdateCounters& counts);
  void FreeUnreadSlots();

  const Geometry& geometry_;
  WorkspacePool& lookups_;
  SlotAllocator allocator_;
  std::vector<ClassNeeds> needs_;
  std::vector<RetiredSlot> waiting_;  // For lookups to end, oldest first.
  std::optional<InFlight> in_flight_;
  uint64_t admits_ = 0;
  uint64_t rows_ = 0;
  double buckets_to_age_ = 0;
  uint32_t next_bucket_to_age_ = 0;

  DeviceBuffer<uint64_t> entries_;
  DeviceBuffer<uint16_t> ghosts_;
  DeviceBuffer<char> arena_;
  DeviceBuffer<float> zeros_;
  CacheView cache_ = {};

  // Kernels read and write these where they are, so a row that is refused never crosses the bus.
  PinnedBuffer<uint64_t> keys_;
  PinnedBuffer<uint16_t> tables_;
  PinnedBuffer<uint32_t> held_;
  PinnedBuffer<float> offered_rows_;  // Also takes the rows that are listed.
  PinnedBuffer<uint8_t> offered_found_;
  PinnedBuffer<Slot> free_slots_;
  PinnedBuffer<SlotRun> victim_runs_;
  PinnedBuffer<Slot> retired_;
  PinnedBuffer<UpdateCounters> host_counters_;

  DeviceBuffer<Slot> staged_;
  DeviceBuffer<UpdateCounters> counters_;
  Stream stream_;
  Event completed_;
};

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_UPDATER_H_
