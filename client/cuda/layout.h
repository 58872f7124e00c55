// How a cache lies in GPU memory.
//
// The index is an array of buckets, each one cache line of 64-bit entries. An entry is 0, or a
// digest of a table and key above a slot number. A slot is a header and a packed row, and its
// number is its header's offset in the arena, so slots of all sizes share one index.
//
// Invariants:
// - At most one entry leads to a given table and key, and at most one to a given slot.
// - Nothing in a slot but its use count changes while a lookup may have seen an entry for it.

#ifndef HOTROW_CLIENT_CUDA_LAYOUT_H_
#define HOTROW_CLIENT_CUDA_LAYOUT_H_

#include <cstdint>

#include "common/key_hash.h"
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

inline constexpr uint32_t kLineUnits = 128 / kUnitBytes;

// Where the slots of one size lie, from the start of a page. A row follows its header, unless it is
// whole cache lines long. Then a line of headers comes before their rows, which keeps those
// aligned.
class SlotSpacing {
 public:
  // `units` counts the header.
  HOTROW_HOST_DEVICE explicit SlotSpacing(uint32_t units)
      : units_(units), group_mask_(units % kLineUnits == 1 ? kLineUnits - 1 : 0) {}
  HOTROW_HOST_DEVICE static SlotSpacing ForWords(uint32_t words) {
    return SlotSpacing(1 + (words * 4 + kUnitBytes - 1) / kUnitBytes);
  }

  uint32_t units() const { return units_; }

  HOTROW_HOST_DEVICE uint64_t OffsetOf(uint32_t index) const {
    return uint64_t{index & ~group_mask_} * units_ + (index & group_mask_);
  }
  uint32_t IndexAt(uint32_t offset) const {
    return (offset & ~group_mask_) / units_ + (offset & group_mask_);
  }
  // How many fit in so many units.
  uint32_t CountIn(uint32_t room) const {
    const uint32_t whole_groups = room / units_ & ~group_mask_;
    const uint32_t rest = room - whole_groups * units_;
    return whole_groups + (rest > group_mask_ ? (rest - group_mask_ - 1) / (units_ - 1) : 0);
  }
  // In units from the start of the arena.
  HOTROW_HOST_DEVICE uint64_t RowOf(Slot slot) const {
    return (slot | group_mask_) + 1 + (slot & group_mask_) * (units_ - 1);
  }

 private:
  uint32_t units_;
  uint32_t group_mask_;  // The slots whose headers are together, less one.
};

// Consecutive slots of one size. They begin at a multiple of kLineUnits in their page's order.
struct SlotRun {
  HOTROW_HOST_DEVICE Slot at(uint32_t index) const {
    return first + SlotSpacing(units).OffsetOf(index);
  }

  Slot first;
  uint32_t count;
  uint32_t units;  // Of each.
};

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_LAYOUT_H_
