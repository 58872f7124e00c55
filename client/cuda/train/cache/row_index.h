#ifndef HOTROW_CLIENT_CUDA_TRAIN_CACHE_ROW_INDEX_H_
#define HOTROW_CLIENT_CUDA_TRAIN_CACHE_ROW_INDEX_H_

#include <cstdint>
#include <memory>

#include "client/cuda/train/cache/side_stream.h"
#include "client/train/row_cache.h"

namespace hotrow::gpu::train {

// Owns the records and the index of records.h, and counts their rows. Not thread-safe, except as
// said.
class RowIndex {
 public:
  static constexpr uint32_t kMostRows = (1U << 31) - 2;

  RowIndex(internal::RowCache& cache, SideStream& side) : cache_(cache), side_(side) {}
  absl::Status Open(uint32_t capacity);

  const IndexView& view() const { return view_; }
  // All that the caller's thread may read, within RowCache::Use.
  IndexView records() const { return {.records = view_.records}; }
  uint32_t rows() const { return rows_; }

  // Makes room for this many more. The records move only if they outgrow the capacity.
  absl::Status Reserve(uint32_t count);
  void CountInserted(uint32_t count);
  void CountRemoved(uint32_t count) { rows_ -= count; }

 private:
  absl::Status Grow(uint32_t capacity);
  absl::Status Rebuild(uint64_t word_count);

  internal::RowCache& cache_;
  SideStream& side_;
  std::unique_ptr<internal::Buffer> memory_;
  IndexView view_ = {};
  uint32_t capacity_ = 0;
  uint32_t rows_ = 0;
  uint64_t filled_words_ = 0;  // At most, with the tombstones.
};

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_CACHE_ROW_INDEX_H_
