#include "client/train/row_pages.h"

#include <algorithm>
#include <bit>

#include "client/train/scratch_buffer.h"
#include "common/row_ops.h"

namespace hotrow::internal {

SlotSizes::SlotSizes(std::span<const uint32_t> floats) {
  for (const uint32_t stride : floats) {
    of_table.push_back(std::ranges::find(strides, stride) - strides.begin());
    if (of_table.back() == strides.size()) strides.push_back(stride);
  }
}

uint32_t SlotFloats(const TableSpec& spec) {
  const uint32_t full = FullRowFloats(spec);
  return full < 4 ? full : PaddedFloats(full);
}

RowPages::RowPages(TrainDevice& device, Memory memory, const SlotSizes& sizes,
                   uint64_t budget_bytes, uint32_t extra_floats)
    : device_(device), memory_(memory), extra_floats_(extra_floats), sizes_(sizes.strides.size()) {
  uint64_t bytes =
      std::bit_floor(std::clamp<uint64_t>(budget_bytes / 32 / sizes_.size(), 8 * kKiB, 64 * kMiB));
  if (bytes == kMiB) bytes *= 2;  // A huge page.
  for (size_t size = 0; size < sizes_.size(); ++size) {
    sizes_[size].stride = sizes.strides[size];
    bytes = std::max<uint64_t>(bytes, slot_bytes(size));
  }
  // Whole cache lines, so that rows lie alike in every page of a reserve.
  page_floats_ = RoundUp(bytes, 128) / sizeof(float);
  for (size_t size = 0; size < sizes_.size(); ++size) {
    sizes_[size].per_page = bytes / slot_bytes(size);
    const uint64_t filled = uint64_t{sizes_[size].per_page} * slot_bytes(size);
    slack_bytes_ += filled;
    least_page_bytes_ = std::min(least_page_bytes_, filled);
  }
}

absl::Status RowPages::Reserve(size_t pages) {
  HOTROW_ASSIGN_OR_RETURN(auto reserve, device_.Allocate(memory_, pages * page_floats_));
  while (pages-- > 0) reserved_pages_.push_back(reserve->data() + pages * page_floats_);
  reserves_.push_back(std::move(reserve));
  return absl::OkStatus();
}

bool RowPages::IsFragmented(uint64_t budget_bytes) const {
  return page_bytes_ > budget_bytes && page_bytes_ - used_bytes_ > slack_bytes_ + used_bytes_ / 16;
}

absl::Status RowPages::AddPage(size_t size) {
  Size& pages = sizes_[size];
  std::unique_ptr<Buffer> page;
  if (reserved_pages_.empty()) {
    HOTROW_ASSIGN_OR_RETURN(page, device_.Allocate(memory_, page_floats_));
    pages.starts.push_back(page->data());
  } else {
    pages.starts.push_back(reserved_pages_.back());
    reserved_pages_.pop_back();
  }
  pages.owned.push_back(std::move(page));
  page_bytes_ += uint64_t{pages.per_page} * slot_bytes(size);
  return absl::OkStatus();
}

void RowPages::KeepPages(size_t size, size_t pages) {
  for (Size& all = sizes_[size]; all.starts.size() > pages; all.starts.pop_back()) {
    if (all.owned.back() == nullptr) reserved_pages_.push_back(all.starts.back());
    all.owned.pop_back();
    page_bytes_ -= uint64_t{all.per_page} * slot_bytes(size);
  }
}

}  // namespace hotrow::internal
