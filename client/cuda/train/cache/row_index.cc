#include "client/cuda/train/cache/row_index.h"

#include <algorithm>
#include <bit>

#include "client/cuda/train/cache/index_kernels.h"
#include "common/key_hash.h"
#include "common/status.h"

namespace hotrow::gpu::train {
namespace {

constexpr uint32_t kLeastRows = 16;

}  // namespace

absl::Status RowIndex::Open(uint32_t capacity) {
  // Varies, so that whoever chooses the keys cannot make them collide.
  view_.salt = HashKey(reinterpret_cast<uintptr_t>(this));
  HOTROW_RETURN_IF_ERROR(Grow(std::max(capacity, kLeastRows)));
  return Rebuild(uint64_t{2} * kLeastRows);
}

// Only as many words are in use as the rows need, which keeps a small index in the GPU's L2.
absl::Status RowIndex::Reserve(uint32_t count) {
  const uint64_t needed = uint64_t{rows_} + count;
  if (needed > kMostRows) {
    return Error(absl::StatusCode::kResourceExhausted, "a GPU can cache at most {} rows",
                 kMostRows);
  }
  if (needed > capacity_) {
    HOTROW_RETURN_IF_ERROR(Grow(std::min<uint64_t>(needed + needed / 2, kMostRows)));
  } else if (2 * needed <= view_.word_count &&
             4 * (filled_words_ + count) <= uint64_t{3} * view_.word_count) {
    return absl::OkStatus();
  }
  return Rebuild(std::min(4 * needed, uint64_t{2} * capacity_));
}

void RowIndex::CountInserted(uint32_t count) {
  rows_ += count;
  filled_words_ += count;
  view_.end = std::max(view_.end, rows_);
}

absl::Status RowIndex::Grow(uint32_t capacity) {
  HOTROW_ASSIGN_OR_RETURN(
      std::unique_ptr<internal::Buffer> memory,
      cache_.device().Allocate(internal::Memory::kDevice,
                               size_t{capacity} * kIndexBytesPerRow / sizeof(float)));
  auto* const records = reinterpret_cast<Record*>(memory->data());
  auto* const free_ids = reinterpret_cast<RowId*>(records + capacity);
  HOTROW_RETURN_IF_ERROR(side_.Check(cache_.Exclusively([&] {
    const Record* const old = std::exchange(view_.records, records);
    memory_.swap(memory);
    HOTROW_RETURN_IF_ERROR(side_.Copy(records, old, view_.end));
    return side_.Copy(free_ids, view_.free_ids, view_.end);
  })));
  capacity_ = capacity;
  view_.free_ids = free_ids;
  view_.words = free_ids + capacity;
  view_.id_bits = std::bit_width(capacity + 1);
  return memory == nullptr ? absl::OkStatus() : side_.Wait();
}

absl::Status RowIndex::Rebuild(uint64_t word_count) {
  view_.word_count = std::max(word_count, uint64_t{2} * kLeastRows);
  filled_words_ = rows_;
  HOTROW_RETURN_IF_ERROR(side_.Copy(view_.words, nullptr, view_.word_count));
  return side_.Run(RebuildIndex{view_});
}

}  // namespace hotrow::gpu::train
