#ifndef HOTROW_CLIENT_TRAIN_ROW_PAGES_H_
#define HOTROW_CLIENT_TRAIN_ROW_PAGES_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "client/train/train_device.h"

namespace hotrow::internal {

// Tables whose rows take slots of one size share pages.
struct SlotSizes {
  // `floats` has the length of each table's slot.
  explicit SlotSizes(std::span<const uint32_t> floats);

  std::vector<uint32_t> strides;   // Of each size, in floats.
  std::vector<uint32_t> of_table;  // Each table's size.
};

// The floats of a slot for a table's full row. It is aligned to 16 bytes if it has that many.
uint32_t SlotFloats(const TableSpec& spec);

// Pages of slots in one kind of memory, and how many slots are taken. Which those are is for the
// cache to know. Pages come from the reserve while it lasts, and are otherwise allocated as they
// are needed. Not thread-safe.
class RowPages {
 public:
  struct Size {
    uint32_t stride = 0;  // In floats.
    uint32_t per_page = 0;
    uint32_t used = 0;
    std::vector<float*> starts;
    std::vector<std::unique_ptr<Buffer>> owned;  // Null for a page of the reserve.

    size_t slots() const { return starts.size() * per_page; }
    size_t PagesFor(size_t count) const { return (count + per_page - 1) / per_page; }
  };

  // The budget only sets the size of the pages. After its slots, a page has `extra_floats` for
  // each.
  RowPages(TrainDevice& device, Memory memory, const SlotSizes& sizes, uint64_t budget_bytes,
           uint32_t extra_floats = 0);

  // Adds pages to the reserve. Each suits any size. It takes `full_page_bytes`, of which slots fill
  // at least `least_page_bytes`.
  absl::Status Reserve(size_t pages);
  uint64_t full_page_bytes() const { return page_floats_ * sizeof(float); }
  uint64_t least_page_bytes() const { return least_page_bytes_; }

  size_t sizes() const { return sizes_.size(); }
  const Size& operator[](size_t size) const { return sizes_[size]; }
  uint32_t slot_bytes(size_t size) const {
    return (sizes_[size].stride + extra_floats_) * sizeof(float);
  }
  uint64_t page_bytes() const { return page_bytes_; }  // Of all the pages.
  uint64_t used_bytes() const { return used_bytes_; }
  // What stays unused at most when the rows are packed: a page of each size.
  uint64_t slack_bytes() const { return slack_bytes_; }

  // Rows of one size that are evicted leave holes which those of another cannot use, and so does a
  // batch that was larger than the cache. Returns whether they are worth packing.
  bool IsFragmented(uint64_t budget_bytes) const;

  void CountUsed(size_t size, int64_t slots) {
    sizes_[size].used += slots;
    used_bytes_ += slots * slot_bytes(size);
  }
  absl::Status AddPage(size_t size);
  void KeepPages(size_t size, size_t pages);

 private:
  TrainDevice& device_;
  const Memory memory_;
  const uint32_t extra_floats_;
  size_t page_floats_ = 0;  // Enough for any size.
  std::vector<std::unique_ptr<Buffer>> reserves_;
  std::vector<float*> reserved_pages_;  // Those that are unused.
  std::vector<Size> sizes_;
  uint64_t page_bytes_ = 0;
  uint64_t used_bytes_ = 0;
  uint64_t slack_bytes_ = 0;
  uint64_t least_page_bytes_ = UINT64_MAX;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_ROW_PAGES_H_
