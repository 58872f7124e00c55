// Reading and changing the index, the records and the free lists. See records.h.

#ifndef HOTROW_CLIENT_CUDA_TRAIN_CACHE_RECORDS_CUH_
#define HOTROW_CLIENT_CUDA_TRAIN_CACHE_RECORDS_CUH_

#include <cstdint>

#include "client/cuda/kernel_support.cuh"
#include "client/cuda/train/cache/records.h"
#include "common/key_hash.h"

namespace hotrow::gpu::train {

// A record's last word.
struct RowState {
  __device__ static RowState Of(const IndexView& index, RowId id) {
    const uint32_t word = LoadRelaxed(&index.records[id].state);
    return {word & 0xfff, word >> 12 & 3, word >> 14 & kMostRowUses, word >> 18};
  }

  __device__ uint32_t word() const { return table | tier << 12 | uses << 14 | stamp << 18; }
  __device__ void Write(const IndexView& index, RowId id) const {
    StoreRelaxed(&index.records[id].state, word());
  }

  uint32_t table;
  uint32_t tier;
  uint32_t uses;
  uint32_t stamp;
};

// Walks the words at which a row may be, in the order of linear probing.
class Probe {
 public:
  static constexpr uint32_t kEmpty = 0;
  static constexpr uint32_t kTombstone = 1;

  __device__ Probe(const IndexView& index, uint32_t table, uint64_t key) : index_(index) {
    const uint64_t hash = HashKey(key + index.salt * (table + 1));
    at_ = static_cast<uint32_t>((hash >> 32) * index.word_count >> 32);
    digest_ = static_cast<uint32_t>(hash << index.id_bits);
  }

  __device__ uint32_t* place() const { return index_.words + at_; }
  __device__ void Next() { at_ = at_ + 1 == index_.word_count ? 0 : at_ + 1; }
  __device__ uint32_t WordFor(RowId id) const { return digest_ | (id + kFirstId); }

  // kNoRow unless the word has this row's digest.
  __device__ RowId Candidate(uint32_t word) const {
    const uint64_t low = word ^ digest_;
    return low >= kFirstId && low >> index_.id_bits == 0 ? static_cast<RowId>(low) - kFirstId
                                                         : kNoRow;
  }

  // For a row that is not in the index. The index is never full, so this ends.
  __device__ void Enter(RowId id) {
    for (;; Next()) {
      const uint32_t word = LoadRelaxed(place());
      if (word <= kTombstone && CompareSwapRelaxed(place(), word, WordFor(id)) == word) return;
    }
  }

 private:
  static constexpr uint32_t kFirstId = 2;

  const IndexView& index_;
  uint32_t at_;
  uint32_t digest_;
};

// Adds `step` to `counters[group]` for each lane that `wants` to, with one atomic operation for
// each group in the warp, and gives the value before the lane's own. The whole warp must call it.
__device__ __forceinline__ uint32_t CountInGroup(uint32_t* counters, uint32_t group, bool wants,
                                                 uint32_t step = 1) {
  const uint32_t lane = threadIdx.x % kWarpThreads;
  uint32_t before = 0;
  for (uint32_t waiting = __ballot_sync(kWholeWarp, wants); waiting != 0;) {
    const uint32_t leader = __ffs(static_cast<int>(waiting)) - 1;
    const bool joins = __shfl_sync(kWholeWarp, group, leader) == group && wants;
    const uint32_t joined = __ballot_sync(kWholeWarp, joins);
    uint32_t first = lane == leader ? AddRelaxed(counters + group, step * __popc(joined)) : 0;
    first = __shfl_sync(kWholeWarp, first, leader);
    if (joins) before = first + step * __popc(joined & ((1U << lane) - 1));
    waiting &= ~joined;
  }
  return before;
}

// The slots of one size in one tier.
class Pool {
 public:
  __device__ Pool(const SlotsView& slots, uint32_t tier, uint32_t size)
      : slots_(slots), number_(tier * slots.size_count + size) {
    const SlotSize sizes = Load(slots.sizes + size);
    stride_ = sizes.stride;
    per_page_ = tier == kDeviceTier ? sizes.per_page[kDeviceTier] : sizes.per_page[kHostTier];
    first_spare_ = sizes.first_spare;
  }

  __device__ uint32_t stride() const { return stride_; }
  __device__ uint32_t* spares() const { return slots_.spares + first_spare_; }

  __device__ float* Row(uint32_t slot) const {
    return Page(slot) + uint64_t{slot % per_page_} * stride_;
  }

  __device__ uint32_t FreeAt(uint32_t position) const { return Load(Cell(position)) ^ position; }
  __device__ void SetFreeAt(uint32_t position, uint32_t slot) const {
    Store(Cell(position), slot ^ position);
  }

  // The whole warp must call these, and no kernel may call both.
  __device__ uint32_t Take(bool wants) const {
    const uint32_t position = CountInGroup(slots_.used, number_, wants);
    return wants ? FreeAt(position) : 0;
  }
  __device__ void Free(bool wants, uint32_t slot) const {
    const uint32_t used = CountInGroup(slots_.used, number_, wants, ~0U);
    if (wants) SetFreeAt(used - 1, slot);
  }

 private:
  __device__ float* Page(uint32_t slot) const {
    return Load(slots_.pages + uint64_t{number_} * slots_.most_pages + slot / per_page_);
  }
  __device__ uint32_t* Cell(uint32_t position) const {
    return reinterpret_cast<uint32_t*>(Page(position) + uint64_t{per_page_} * stride_) +
           position % per_page_;
  }

  const SlotsView& slots_;
  uint32_t number_;
  uint32_t stride_;
  uint32_t per_page_;
  uint32_t first_spare_;
};

__device__ __forceinline__ uint32_t SizeOf(const SlotsView& slots, uint32_t table) {
  return Load(slots.size_of_table + table);
}

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_CACHE_RECORDS_CUH_
