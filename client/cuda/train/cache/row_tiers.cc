#include "client/cuda/train/cache/row_tiers.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "client/cuda/train/cache/slot_kernels.h"
#include "common/mapped_memory.h"
#include "common/status_macros.h"

namespace hotrow::gpu::train {
namespace {

using internal::RowPages;
using internal::SlotSizes;

constexpr uint32_t kFreeListFloats = 1;  // For each slot.

SlotSizes GpuSlotSizes(std::span<const TableSpec> tables) {
  std::vector<uint32_t> floats(tables.size());
  std::ranges::transform(tables, floats.begin(), GpuSlotFloats);
  return SlotSizes(floats);
}

// The rows to keep index for, if each costs `overhead` beside its slot. Only narrow rows need all
// that could fit, so that is granted while its index takes no more than `cheap_bytes`. Otherwise
// the tables are taken to share the memory equally.
uint64_t RowsFor(const SlotSizes& sizes, uint64_t bytes, uint32_t overhead, uint64_t cheap_bytes) {
  uint64_t sum = 0;
  uint64_t most = 0;
  for (const uint32_t size : sizes.of_table) {
    const uint64_t alone =
        bytes / ((sizes.strides[size] + kFreeListFloats) * sizeof(float) + overhead);
    sum += std::min<uint64_t>(alone, RowIndex::kMostRows);
    most = std::max(most, alone);
  }
  return std::min({most, std::max(sum / sizes.of_table.size(), cheap_bytes / kIndexBytesPerRow),
                   uint64_t{RowIndex::kMostRows / kTiers}});
}

// The GPU's budget pays for the index of both tiers, and that of the host's gets at most a quarter.
std::array<Amount, kTiers> SplitBudgets(const SlotSizes& sizes,
                                        const internal::RowCacheOptions& options) {
  const uint64_t host_rows = std::min(RowsFor(sizes, options.host_bytes, 0, options.bytes / 16),
                                      options.bytes / 4 / kIndexBytesPerRow);
  const uint64_t left = options.bytes - host_rows * kIndexBytesPerRow;
  const uint64_t rows = RowsFor(sizes, left, kIndexBytesPerRow, left / 16);
  return {{{left - rows * kIndexBytesPerRow, rows}, {options.host_bytes, host_rows}}};
}

uint64_t Beyond(uint64_t value, uint64_t limit) { return value - std::min(value, limit); }

}  // namespace

// Memory is written in sectors of 32 bytes, and one that is only part written must first be read.
uint32_t GpuSlotFloats(const TableSpec& spec) {
  const uint32_t slot = internal::SlotFloats(spec);
  return slot < 64 ? slot : RoundUp(slot, 8);
}

RowTiers::RowTiers(internal::RowCache& cache, SideStream& side, const RowIndex& index,
                   std::span<const TableSpec> tables, const internal::RowCacheOptions& options)
    : cache_(cache),
      side_(side),
      index_(index),
      sizes_(GpuSlotSizes(tables)),
      budgets_(SplitBudgets(sizes_, options)),
      pages_{RowPages(cache.device(), internal::Memory::kDevice, sizes_, options.bytes,
                      kFreeListFloats),
             RowPages(cache.device(), internal::Memory::kStaging, sizes_, options.host_bytes,
                      kFreeListFloats)},
      spares_(sizes_.strides.size()) {
  // Even one row of each size would take most of it.
  if (budgets_[kHostTier].bytes < 2 * pages_[kHostTier].slack_bytes()) {
    budgets_ = SplitBudgets(sizes_, {options.bytes, 0});
  }
  for (const Tier tier : {kDeviceTier, kHostTier}) {
    const RowPages& pages = pages_[tier];
    budgets_[tier].bytes =
        budgets_[tier].bytes / pages.full_page_bytes() * pages.least_page_bytes();
  }
}

absl::Status RowTiers::Open() {
  // By the time that the cache fills, a framework's allocator may hold all that was free.
  RowPages& on_device = pages_[kDeviceTier];
  const uint64_t pages = budgets_[kDeviceTier].bytes / on_device.least_page_bytes();
  // Excess leaves room for a part-filled page of each size, but no more than half of the budget.
  HOTROW_RETURN_IF_ERROR(
      on_device.Reserve(std::max<uint64_t>(pages, DivideUp(pages, 2) + on_device.sizes())));

  constexpr uint32_t kLeastFillers = 4096;
  constexpr uint32_t kLeastSpares = 4096;
  constexpr uint32_t kLeastPages = 64;
  most_fillers_ = kLeastFillers;
  uint64_t most_pages = 0;
  for (const Tier tier : {kDeviceTier, kHostTier}) {
    // The GPU's tier holds the live batches' rows, whatever its budget.
    if (tier == kHostTier && budgets_[tier].bytes == 0) continue;
    most_pages = std::max(most_pages, budgets_[tier].bytes / pages_[tier].least_page_bytes());
    for (size_t size = 0; size < spares_.size(); ++size) {
      most_fillers_ = std::max(most_fillers_, pages_[tier][size].per_page);
    }
  }
  HOTROW_RETURN_IF_ERROR(fillers_.Reserve(most_fillers_));
  HOTROW_RETURN_IF_ERROR(spare_list_.Reserve(kLeastSpares));
  HOTROW_RETURN_IF_ERROR(used_.ReserveZeroed(kTiers * spares_.size(), side_.get()));
  HOTROW_RETURN_IF_ERROR(size_list_.Reserve(spares_.size()));
  HOTROW_RETURN_IF_ERROR(size_of_table_.Reserve(sizes_.of_table.size()));
  HOTROW_RETURN_IF_ERROR(
      side_.Copy(size_of_table_.data(), sizes_.of_table.data(), sizes_.of_table.size()));
  view_ = {.size_of_table = size_of_table_.data(),
           .sizes = size_list_.data(),
           .size_count = static_cast<uint32_t>(spares_.size()),
           .used = used_.data(),
           .spares = spare_list_.data()};
  HOTROW_RETURN_IF_ERROR(ListSizes());
  return ListPages(std::min<uint64_t>(most_pages, 1024) + kLeastPages);
}

absl::Status RowTiers::ListSizes() {
  std::vector<SlotSize> list;
  for (uint32_t size = 0, spares = 0; size < spares_.size(); spares += spares_[size++]) {
    list.push_back({sizes_.strides[size],
                    {pages_[kDeviceTier][size].per_page, pages_[kHostTier][size].per_page},
                    spares});
  }
  return side_.Copy(size_list_.data(), list.data(), list.size());
}

absl::Status RowTiers::ListPages(uint32_t most_pages) {
  std::vector<float*> list(size_t{kTiers} * spares_.size() * most_pages);
  for (size_t pool = 0; pool < kTiers * spares_.size(); ++pool) {
    std::ranges::copy(pages_[pool / spares_.size()][pool % spares_.size()].starts,
                      list.data() + pool * most_pages);
  }
  HOTROW_RETURN_IF_ERROR(page_list_.Reserve(list.size()));
  return side_.Check(cache_.Exclusively([&] {
    view_.pages = page_list_.data();
    view_.most_pages = most_pages;
    return side_.Copy(page_list_.data(), static_cast<const void*>(list.data()), list.size());
  }));
}

bool RowTiers::HasSpares(const SlotCounts& counts) const {
  const MutexLock lock(spares_mutex_);
  return std::ranges::equal(counts, spares_, std::less_equal<>());
}

uint64_t RowTiers::memory_bytes(Tier tier) const {
  if (tier == kHostTier) return pages_[tier].page_bytes();
  return pages_[tier].page_bytes() - free_spare_bytes() +
         uint64_t{index_.rows()} * kIndexBytesPerRow;
}

Amount RowTiers::AmountOf(std::span<const uint32_t> counts) const {
  Amount amount;
  for (size_t size = 0; size < counts.size(); ++size) {
    amount.bytes += uint64_t{counts[size]} * pages_[kDeviceTier].slot_bytes(size);
    amount.rows += counts[size];
  }
  return amount;
}

Amount RowTiers::Excess(Tier tier, const Amount& more) const {
  const Amount& budget = budgets_[tier];
  const uint64_t room = budget.bytes - std::min(pages_[tier].slack_bytes(), budget.bytes / 2) +
                        (tier == kDeviceTier ? free_spare_bytes() : 0);
  return {Beyond(pages_[tier].used_bytes() + more.bytes, room),
          Beyond(rows_[tier] + more.rows, budget.rows)};
}

uint64_t RowTiers::RowsIn(Tier tier, const Amount& amount) const {
  const uint64_t bytes = pages_[tier].used_bytes() - (tier == kDeviceTier ? spare_bytes_ : 0);
  const uint64_t each = std::max<uint64_t>(bytes / std::max<uint64_t>(rows_[tier], 1), 1);
  return std::max(amount.rows, DivideUp(amount.bytes, each));
}

absl::Status RowTiers::Provide(Tier tier, std::span<const uint32_t> counts) {
  for (uint32_t size = 0; size < counts.size(); ++size) {
    while (pages_[tier][size].slots() < uint64_t{pages_[tier][size].used} + counts[size]) {
      absl::Status added = AddPage(tier, size);
      if (added.ok()) continue;
      if (tier == kHostTier) {
        budgets_[tier].bytes = pages_[tier].page_bytes();
        if (budgets_[tier].bytes == 0) budgets_[tier].rows = 0;
      }
      return added;
    }
  }
  return absl::OkStatus();
}

absl::Status RowTiers::AddPage(Tier tier, uint32_t size) {
  const RowPages::Size& pool = pages_[tier][size];
  const size_t page = pool.starts.size();
  if (page == view_.most_pages) HOTROW_RETURN_IF_ERROR(ListPages(2 * view_.most_pages));
  HOTROW_RETURN_IF_ERROR(pages_[tier].AddPage(size));
  float* const free_list = pool.starts[page] + size_t{pool.per_page} * pool.stride;
  if (tier == kHostTier) {
    std::fill_n(free_list, pool.per_page, 0);  // It is new, so no kernel is using it.
  } else {
    HOTROW_RETURN_IF_ERROR(side_.Copy(free_list, nullptr, pool.per_page));
  }
  return side_.Copy(page_list_.data() + (tier * spares_.size() + size) * view_.most_pages + page,
                    static_cast<const void*>(&pool.starts[page]), 1);
}

void RowTiers::Count(Tier tier, std::span<const uint32_t> counts, int sign) {
  for (size_t size = 0; size < counts.size(); ++size) {
    pages_[tier].CountUsed(size, int64_t{sign} * counts[size]);
    rows_[tier] += int64_t{sign} * counts[size];
  }
}

SlotCounts RowTiers::PlanSpares(const SlotCounts& counts) {
  SlotCounts more(counts.size());
  for (size_t size = 0; size < counts.size(); ++size) {
    if (counts[size] > spares_[size]) more[size] = counts[size] + counts[size] / 8 - spares_[size];
  }
  const uint64_t page = pages_[kDeviceTier].least_page_bytes();
  const uint64_t pages =
      DivideUp(Beyond(spare_bytes_ + AmountOf(more).bytes, reserved_for_spares_), page);
  if (pages != 0 && pages_[kDeviceTier].Reserve(pages).ok()) reserved_for_spares_ += pages * page;
  return more;
}

Amount RowTiers::ChargeForSpares(const SlotCounts& more) const {
  return {.bytes = Beyond(AmountOf(more).bytes, reserved_for_spares_ - free_spare_bytes())};
}

absl::Status RowTiers::ChangeAllSpares(bool takes) {
  for (uint32_t size = 0; size < spares_.size(); ++size) {
    HOTROW_RETURN_IF_ERROR(side_.Run(ChangeSpares{view_, size, spares_[size], takes}));
    pages_[kDeviceTier].CountUsed(size, takes ? int64_t{spares_[size]} : -int64_t{spares_[size]});
  }
  return absl::OkStatus();
}

absl::Status RowTiers::AddSpares(const SlotCounts& more) {
  HOTROW_RETURN_IF_ERROR(
      spare_list_.Reserve(std::bit_ceil(AmountOf(spares_).rows + AmountOf(more).rows)));
  return side_.Check(cache_.Exclusively([&] {
    HOTROW_RETURN_IF_ERROR(ChangeAllSpares(/*takes=*/false));
    {
      const MutexLock lock(spares_mutex_);
      std::ranges::transform(spares_, more, spares_.begin(), std::plus<>());
    }
    spare_bytes_ = AmountOf(spares_).bytes;
    view_.spares = spare_list_.data();
    HOTROW_RETURN_IF_ERROR(ListSizes());
    return ChangeAllSpares(/*takes=*/true);
  }));
}

bool RowTiers::IsFragmented(Tier tier) const {
  return pages_[tier].IsFragmented(budgets_[tier].bytes +
                                   (tier == kDeviceTier ? free_spare_bytes() : 0));
}

absl::Status RowTiers::Compact(Tier tier) {
  RowPages& pages = pages_[tier];
  std::vector<size_t> kept(pages.sizes());
  for (size_t size = 0; size < kept.size(); ++size) {
    kept[size] = pages[size].PagesFor(pages[size].used);
  }
  const auto pack = [&](uint32_t size) -> absl::Status {
    const RowPages::Size& pool = pages[size];
    for (size_t from = pool.starts.size(), to = 0; from > kept[size]; from = to) {
      to = from - std::min<size_t>(from - kept[size], most_fillers_ / pool.per_page);
      HOTROW_RETURN_IF_ERROR(side_.Run(PackPool{
          index_.view(), view_, tier, size, pool.used, static_cast<uint32_t>(to * pool.per_page),
          static_cast<uint32_t>(from * pool.per_page), fillers_.data(), side_.tally().totals}));
      HOTROW_RETURN_IF_ERROR(side_.RestartTally());
    }
    return absl::OkStatus();
  };
  HOTROW_RETURN_IF_ERROR(side_.Check(cache_.Exclusively([&] {
    if (tier == kDeviceTier) HOTROW_RETURN_IF_ERROR(ChangeAllSpares(/*takes=*/false));
    for (uint32_t size = 0; size < kept.size(); ++size) HOTROW_RETURN_IF_ERROR(pack(size));
    return tier == kDeviceTier ? ChangeAllSpares(/*takes=*/true) : absl::OkStatus();
  })));
  HOTROW_RETURN_IF_ERROR(side_.Wait());
  for (size_t size = 0; size < kept.size(); ++size) pages.KeepPages(size, kept[size]);
  return absl::OkStatus();
}

}  // namespace hotrow::gpu::train
