// How a cache lies in GPU memory.
//
// The index is an array of buckets, each one cache line of 64-bit entries. An entry is 0, or a
// digest of a table and key above a slot number. A slot is a header and a packed row, and its
// number is its offset in the arena, so slots of all sizes share one index.
//
// Invariants:
// - At most one entry leads to a given table and key, and at most one to a given slot.
// - Nothing in a slot but its use count changes while a lookup may have seen an entry for it.

#ifndef HOTROW_CLIENT_CUDA_LAYOUT_H_
#define HOTROW_CLIENT_CUDA_LAYOUT_H_

#include <cstdint>

#include "hotrow/dtype.h"

namespace hotrow::gpu {

// Slots start at, and are measured in, multiples of this many bytes. The header takes one unit.
inline constexpr uint32_t kUnitBytes = 16;

using Slot = uint64_t;  // In units from the start of the arena.
inline constexpr uint32_t kSlotBits = 36;
inline constexpr Slot kNoSlot = ~Slot{0};

inline constexpr uint32_t kBucketEntries = 16;
inline constexpr uint32_t kBucketBytes = kBucketEntries * sizeof(uint64_t);

inline constexpr uint32_t kTableBits = 12;

// Use counts stop here, after which hits on a row write nothing.
inline constexpr uint32_t kMaxUses = 15;

// What kernels see of a cache. It owns nothing.
struct CacheView {
  uint64_t* entries;
  uint32_t buckets;
  char* arena;
  // Use counts of keys that are not cached, under a fingerprint. Only the updater touches them.
  uint16_t* ghosts;
  uint32_t ghost_count;
  const float* zeros;  // A packed row of them, for any table.
};

// How kernels are to read packed rows.
struct RowFormat {
  // Copies them as they are.
  static RowFormat Verbatim(uint32_t words) { return {words, words, Dtype::kFp32}; }

  uint32_t dim;
  uint32_t words;
  Dtype dtype;
};

// Slots of one size that follow each other in the arena.
struct SlotRun {
  Slot first;
  uint32_t count;
  uint32_t units;  // Of each.
};

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_LAYOUT_H_
