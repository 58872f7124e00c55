#ifndef HOTROW_CLIENT_CUDA_TRAIN_CACHE_ROW_TIERS_H_
#define HOTROW_CLIENT_CUDA_TRAIN_CACHE_ROW_TIERS_H_

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "client/cuda/train/cache/row_index.h"
#include "client/train/row_pages.h"

namespace hotrow::gpu::train {

uint32_t GpuSlotFloats(const TableSpec& spec);

// A number of slots of each size.
using SlotCounts = std::vector<uint32_t>;

struct Amount {
  uint64_t bytes = 0;
  uint64_t rows = 0;

  bool empty() const { return bytes == 0 && rows == 0; }
};

// Owns the slots of both tiers and their free lists, and counts them against the budgets. Spare
// slots come on top of the GPU's budget while the GPU has room for that. Not thread-safe, except as
// said.
class RowTiers {
 public:
  RowTiers(internal::RowCache& cache, SideStream& side, const RowIndex& index,
           std::span<const TableSpec> tables, const internal::RowCacheOptions& options);
  absl::Status Open();

  // These three are for the caller's thread too, and the first only within RowCache::Use.
  const SlotsView& view() const { return view_; }
  const internal::SlotSizes& sizes() const { return sizes_; }
  bool HasSpares(const SlotCounts& counts) const;

  const Amount& budget(Tier tier) const { return budgets_[tier]; }
  uint64_t rows(Tier tier) const { return rows_[tier]; }
  uint64_t memory_bytes(Tier tier) const;
  Amount AmountOf(std::span<const uint32_t> counts) const;
  // How far over its budget the tier would be with that much more.
  Amount Excess(Tier tier, const Amount& more) const;
  // About how many rows make that amount.
  uint64_t RowsIn(Tier tier, const Amount& amount) const;

  // Adds pages until the free lists have that many slots. A host tier that cannot get them makes do
  // with those that it has from then on.
  absl::Status Provide(Tier tier, std::span<const uint32_t> counts);
  // For rows that kernels have given slots, or with a `sign` of -1 taken them from.
  void Count(Tier tier, std::span<const uint32_t> counts, int sign);

  // The spare slots to add so that there are `counts`, for which it reserves memory if it can.
  SlotCounts PlanSpares(const SlotCounts& counts);
  Amount ChargeForSpares(const SlotCounts& more) const;  // What the budget must pay of them.
  absl::Status AddSpares(const SlotCounts& more);        // They must have been provided.

  bool IsFragmented(Tier tier) const;
  // Packs the rows into as few pages as can hold them. None may be on its way between the tiers.
  absl::Status Compact(Tier tier);

 private:
  uint64_t free_spare_bytes() const { return std::min(spare_bytes_, reserved_for_spares_); }
  absl::Status AddPage(Tier tier, uint32_t size);
  absl::Status ListPages(uint32_t most_pages);
  absl::Status ListSizes();
  absl::Status ChangeAllSpares(bool takes);

  internal::RowCache& cache_;
  SideStream& side_;
  const RowIndex& index_;
  const internal::SlotSizes sizes_;
  std::array<Amount, kTiers> budgets_;  // Of the slots, without the index.
  std::array<internal::RowPages, kTiers> pages_;
  std::array<uint64_t, kTiers> rows_ = {};

  mutable Mutex spares_mutex_;  // For changing `spares_`, and for the caller's thread.
  SlotCounts spares_;
  uint64_t spare_bytes_ = 0;
  uint64_t reserved_for_spares_ = 0;

  SlotsView view_ = {};
  DeviceBuffer<uint32_t> size_of_table_;
  DeviceBuffer<SlotSize> size_list_;
  DeviceBuffer<float*> page_list_;
  DeviceBuffer<uint32_t> used_;
  DeviceBuffer<uint32_t> spare_list_;
  DeviceBuffer<uint32_t> fillers_;
  uint32_t most_fillers_ = 0;
};

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_CACHE_ROW_TIERS_H_
