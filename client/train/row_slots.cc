#include "client/train/row_slots.h"

#include <algorithm>
#include <bit>

#include "client/train/scratch_buffer.h"
#include "common/row_ops.h"

namespace hotrow::internal {

RowSlots::RowSlots(TrainDevice& device, std::span<const TableInfo> tables, uint64_t budget_bytes)
    : device_(device) {
  for (const TableInfo& table : tables) {
    const size_t full = FullRowFloats(table.spec);
    const size_t stride = full < 4 ? full : PaddedFloats(full);
    const auto same = std::ranges::find(sizes_, stride, &SlotSize::stride);
    size_of_table_.push_back(same - sizes_.begin());
    if (same == sizes_.end()) sizes_.push_back({.stride = stride});
  }
  uint64_t bytes =
      std::bit_floor(std::clamp<uint64_t>(budget_bytes / 32 / sizes_.size(), 8 * kKiB, 64 * kMiB));
  if (bytes == kMiB) bytes *= 2;  // A huge page.
  for (SlotSize& size : sizes_) {
    size.per_page = std::max<uint64_t>(1, bytes / sizeof(float) / size.stride);
    slack_bytes_ += size.page_bytes();
  }
}

absl::StatusOr<uint32_t> RowSlots::Take(uint32_t table) {
  SlotSize& size = sizes_[size_of_table_[table]];
  if (size.free.empty()) {
    if (size.reached == size.pages.size() * size.per_page) {
      HOTROW_ASSIGN_OR_RETURN(std::unique_ptr<Buffer> page,
                              device_.Allocate(Memory::kDevice, size.stride * size.per_page));
      size.starts.push_back(page->data());
      size.pages.push_back(std::move(page));
      page_bytes_ += size.page_bytes();
    }
    size.free.push_back(size.reached++);
  }
  const uint32_t slot = size.free.back();
  size.free.pop_back();
  ++size.used;
  used_bytes_ += slot_bytes(table);
  return slot;
}

void RowSlots::Free(uint32_t table, uint32_t slot) {
  SlotSize& size = sizes_[size_of_table_[table]];
  if (slot < size.reached) size.free.push_back(slot);
  --size.used;
  used_bytes_ -= slot_bytes(table);
}

void RowSlots::RetireSparePages() {
  for (SlotSize& size : sizes_) {
    size.reached = std::min<uint64_t>(size.reached, size.PagesFor(size.used) * size.per_page);
    std::erase_if(size.free, [&](uint32_t slot) { return slot >= size.reached; });
  }
}

void RowSlots::FreeRetiredPages() {
  for (SlotSize& size : sizes_) {
    const size_t kept = size.PagesFor(size.reached);
    page_bytes_ -= (size.pages.size() - kept) * size.page_bytes();
    size.pages.resize(kept);
    size.starts.resize(kept);
    size.free.shrink_to_fit();
  }
}

}  // namespace hotrow::internal
