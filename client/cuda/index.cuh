// Reading the index and the slots' headers, for the lookup and the update kernels. See layout.h.

#ifndef HOTROW_CLIENT_CUDA_INDEX_CUH_
#define HOTROW_CLIENT_CUDA_INDEX_CUH_

#include <cstdint>

#include "client/cuda/kernel_support.cuh"
#include "client/cuda/layout.h"
#include "common/key_hash.h"
#include "common/stamp_floor.h"

namespace hotrow::gpu {

// Memory is fetched in sectors of 32 bytes. Each key has a home sector in its bucket, which is
// filled and searched first, so most hits read a quarter of the line.
inline constexpr uint32_t kSectorEntries = 4;

// A slot's first unit, as four words: the key's halves, the stamp's low half, and a word with the
// rest of the stamp, the table, the use count, and at the top whether the store has the row.
class SlotHeader {
 public:
  SlotHeader() = default;
  __device__ SlotHeader(uint32_t table, uint64_t key, uint64_t stamp, uint32_t uses, bool stored)
      : words_{static_cast<uint32_t>(key), static_cast<uint32_t>(key >> 32),
               static_cast<uint32_t>(stamp),
               (stored ? 1U << 31 : 0) | static_cast<uint32_t>(stamp >> 32) << 16 | table << 4 |
                   uses} {}

  __device__ static SlotHeader Read(const CacheView& cache, Slot slot) {
    SlotHeader header;
    header.words_ = LoadRelaxed(Address(cache, slot));
    return header;
  }

  __device__ void Write(const CacheView& cache, Slot slot) const {
    Store(Address(cache, slot), words_);
  }

  // Threads may race here. They differ only in the count, so nothing else can be lost.
  __device__ void WriteUses(const CacheView& cache, Slot slot, uint32_t uses) const {
    StoreRelaxed(&Address(cache, slot)->w, (words_.w & ~kMaxUses) | uses);
  }

  __device__ uint64_t key() const { return uint64_t{words_.y} << 32 | words_.x; }
  __device__ uint64_t stamp() const { return uint64_t{words_.w >> 16 & 0x7f} << 32 | words_.z; }
  __device__ bool stored() const { return words_.w >> 31 != 0; }
  __device__ uint32_t table() const { return words_.w >> 4 & ((1U << kTableBits) - 1); }
  __device__ uint32_t uses() const { return words_.w & kMaxUses; }

 private:
  __device__ static uint4* Address(const CacheView& cache, Slot slot) {
    return reinterpret_cast<uint4*>(cache.arena + slot * kUnitBytes);
  }

  uint4 words_;
};

// `words` is the size of the packed row.
__device__ __forceinline__ float* RowOf(const CacheView& cache, Slot slot, uint32_t words) {
  return reinterpret_cast<float*>(cache.arena +
                                  SlotSpacing::ForWords(words).RowOf(slot) * kUnitBytes);
}

__device__ __forceinline__ uint64_t HashRow(uint32_t table, uint64_t key) {
  return HashKey(key ^ HashKey(table));
}

// Never 0, so that no key looks like an empty entry.
__device__ __forceinline__ uint32_t DigestOfHash(uint64_t hash) {
  return (static_cast<uint32_t>(hash) >> (kSlotBits - 32)) | 1;
}

__device__ __forceinline__ uint32_t DigestOfEntry(uint64_t entry) {
  return static_cast<uint32_t>(entry >> kSlotBits);
}

__device__ __forceinline__ Slot SlotOfEntry(uint64_t entry) {
  return entry & ((uint64_t{1} << kSlotBits) - 1);
}

__device__ __forceinline__ uint64_t MakeEntry(uint64_t hash, Slot slot) {
  return uint64_t{DigestOfHash(hash)} << kSlotBits | slot;
}

// The entry of its bucket that a key tries in the given step, from 0 to kBucketEntries.
__device__ __forceinline__ uint64_t* ProbePosition(const CacheView& cache, uint64_t hash,
                                                   uint32_t step) {
  const uint64_t bucket = ((hash >> 32) * cache.buckets) >> 32;
  const uint32_t home = static_cast<uint32_t>(hash) % kBucketEntries & ~(kSectorEntries - 1);
  return cache.entries + bucket * kBucketEntries + (home ^ step);
}

// An entry, as it was when it was read.
struct Found {
  uint64_t* position = nullptr;  // Null if there is none.
  uint64_t entry = 0;
  SlotHeader header = {};

  __device__ explicit operator bool() const { return position != nullptr; }
  __device__ Slot slot() const { return SlotOfEntry(entry); }
};

// A bit for each step in the sector from `step` on whose entry has the key's digest.
__device__ __forceinline__ uint32_t LikelySteps(const CacheView& cache, uint64_t hash,
                                                uint32_t step) {
  const auto* const sector = reinterpret_cast<const ulonglong2*>(ProbePosition(cache, hash, step));
  const ulonglong2 low = LoadRelaxed(sector);
  const ulonglong2 high = LoadRelaxed(sector + 1);
  const auto has_digest = [digest = DigestOfHash(hash)](uint64_t entry) {
    return DigestOfEntry(entry) == digest ? 1U : 0U;
  };
  return (has_digest(low.x) | has_digest(low.y) << 1 | has_digest(high.x) << 2 |
          has_digest(high.y) << 3)
         << step;
}

// Finds a row's entry. All that was written to its slot is then visible to this thread.
//
// A warp takes as long as its slowest lane, so the sectors beyond the home one are read together,
// and the lanes meet again before they read their slots.
__device__ __forceinline__ Found Find(const CacheView& cache, uint32_t table, uint64_t key) {
  const uint64_t hash = HashRow(table, key);
  uint32_t likely = LikelySteps(cache, hash, 0);
  for (bool read_all = false;; likely &= likely - 1) {
    if (likely == 0 && !read_all) {
#pragma unroll
      for (uint32_t step = kSectorEntries; step < kBucketEntries; step += kSectorEntries) {
        likely |= LikelySteps(cache, hash, step);
      }
      read_all = true;
    }
    if (likely == 0) return {};
    // An acquire load holds up the loads after it, so only a likely entry is read that way.
    uint64_t* const position = ProbePosition(cache, hash, __ffs(static_cast<int>(likely)) - 1);
    const uint64_t entry = LoadAcquire(position);
    if (DigestOfEntry(entry) != DigestOfHash(hash)) continue;
    const SlotHeader header = SlotHeader::Read(cache, SlotOfEntry(entry));
    if (header.key() == key && header.table() == table) return {position, entry, header};
  }
}

// What a lookup gets of a cached row.
struct Hit {
  const float* row = nullptr;  // Packed. Null if there is none that is fresh enough.
  bool stored = false;
  bool stale = false;
};

// Finds a row for a lookup, and counts the use.
__device__ __forceinline__ Hit UseRow(const CacheView& cache, const StampFloor& floor,
                                      uint32_t table, uint32_t words, uint64_t key) {
  const Found found = Find(cache, table, key);
  if (!found) return {};
  const RowAge age = floor.Judge(found.header.stamp(), key,
                                 [](const StampLimits* limits) { return Load(limits); });
  if (age == RowAge::kExpired) return {};
  if (found.header.uses() < kMaxUses) {
    found.header.WriteUses(cache, found.slot(), found.header.uses() + 1);
  }
  return {RowOf(cache, found.slot(), words), found.header.stored(), age == RowAge::kStale};
}

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_INDEX_CUH_
