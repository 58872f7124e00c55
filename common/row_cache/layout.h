// How a RowCache lies in memory: what its readers and its writer share.

#ifndef HOTROW_COMMON_ROW_CACHE_LAYOUT_H_
#define HOTROW_COMMON_ROW_CACHE_LAYOUT_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "common/key_hash.h"
#include "hotrow/key.h"

namespace hotrow::row_cache {

inline constexpr size_t kCacheLineBytes = 64;

// A value that readers load while the writer stores it. Order comes from elsewhere.
template <typename T>
class Relaxed {
 public:
  T get() const { return value_.load(std::memory_order_relaxed); }
  void set(T value) { value_.store(value, std::memory_order_relaxed); }

  // Whoever follows a published value sees what was written before it, such as an entry's slot.
  T follow() const { return value_.load(std::memory_order_acquire); }
  void publish(T value) { value_.store(value, std::memory_order_release); }

 private:
  std::atomic<T> value_{};
};

using PageId = uint32_t;
using TableTag = uint16_t;  // 0 marks a free slot.
using SlotId = uint64_t;    // Where a slot's group is in the arena, and its place in the group.

inline constexpr uint8_t kMaxUses = 15;

struct SlotHeader {
  Relaxed<Key> key;  // In a free slot, the next free slot of the page.
  Relaxed<uint32_t> stamp_low;
  Relaxed<TableTag> table;
  Relaxed<uint8_t> stamp_high;  // Below the mark.
  Relaxed<uint8_t> uses;        // Recent hits. Racing readers may lose a count.

  uint64_t stamp() const { return uint64_t{stamp_high.get() & 0x7fU} << 32 | stamp_low.get(); }
  uint8_t mark() const { return stamp_high.get() >> 7; }
  void SetStamp(uint64_t stamp, bool mark) {
    stamp_low.set(static_cast<uint32_t>(stamp));
    stamp_high.set(static_cast<uint8_t>(stamp >> 32 | (mark ? 0x80 : 0)));
  }
};
static_assert(sizeof(SlotHeader) == 16);

// A page of rows is a series of groups: a cache line of headers, then their rows. A row is thus
// near enough to its header to share its TLB entry, and eviction still compares four slots a line.
inline constexpr uint32_t kGroupSlots = 4;
inline constexpr size_t kGroupHeaderBytes = kGroupSlots * sizeof(SlotHeader);

struct PageShape {
  uint32_t row_bytes = 0;
  uint32_t slots = 0;  // 0 if a row does not fit in a page.

  size_t group_bytes() const { return kGroupHeaderBytes + kGroupSlots * size_t{row_bytes}; }
};

// The pages, seen as slots.
struct Arena {
  std::byte* base = nullptr;
  size_t page_bytes = 0;  // A power of two.

  SlotId Slot(PageId page, uint32_t index, const PageShape& shape) const {
    const size_t group = page * page_bytes + index / kGroupSlots * shape.group_bytes();
    return group / sizeof(SlotHeader) * kGroupSlots + index % kGroupSlots;
  }
  PageId PageOf(SlotId slot) const { return static_cast<PageId>(GroupOffset(slot) / page_bytes); }

  SlotHeader& Header(SlotId slot) const {
    return reinterpret_cast<SlotHeader*>(base + GroupOffset(slot))[slot % kGroupSlots];
  }
  std::byte* Row(SlotId slot, const PageShape& shape) const {
    return base + (GroupOffset(slot) + kGroupHeaderBytes + slot % kGroupSlots * shape.row_bytes);
  }

  static size_t GroupOffset(SlotId slot) { return slot / kGroupSlots * sizeof(SlotHeader); }
};

// An index entry is a digest above a slot number, or 0.
inline constexpr int kSlotBits = 40;
constexpr uint32_t DigestOf(uint64_t entry) { return static_cast<uint32_t>(entry >> kSlotBits); }
constexpr SlotId SlotOf(uint64_t entry) { return entry & ((uint64_t{1} << kSlotBits) - 1); }

struct alignas(kCacheLineBytes) Bucket {
  static constexpr size_t kEntries = 7;

  std::array<Relaxed<uint64_t>, kEntries> entries;
  // The last four keys evicted from here, 12 bits of digest and 4 of uses each. Writer only.
  uint64_t ghosts = 0;
};
static_assert(sizeof(Bucket) == kCacheLineBytes);

// One table's key, hashed. It is independent of the shard, so a node that holds only some shards
// still fills its index evenly.
struct KeyHash {
  uint64_t bits;

  static KeyHash Of(TableTag table, Key key) { return {HashKey(key ^ (table * kGoldenGamma))}; }

  uint32_t digest() const { return (static_cast<uint32_t>(bits >> 26) & 0xffffff) | 1; }
  size_t segment(size_t segments) const { return (bits >> 48) * segments >> 16; }
  size_t bucket(size_t buckets) const { return (bits & 0x3ffffff) * buckets >> 26; }
};

// A part of the index that is resized on its own: a cuckoo table in which a key has two buckets.
// Its shape never changes; resizing replaces it.
struct Segment {
  static constexpr size_t kMaxPages = 256;

  size_t buckets = 0;
  int page_shift = 0;  // Log2 of the buckets in a page.
  std::array<Bucket*, kMaxPages> pages{};

  Bucket& At(size_t bucket) const {
    return pages[bucket >> page_shift][bucket & ((size_t{1} << page_shift) - 1)];
  }

  // Takes either of a key's buckets to the other.
  size_t OtherBucket(size_t bucket, uint32_t digest) const {
    const size_t sum = uint64_t{digest * 0x9e3779b1U} * buckets >> 32;
    return sum >= bucket ? sum - bucket : sum + buckets - bucket;
  }
};

}  // namespace hotrow::row_cache

#endif  // HOTROW_COMMON_ROW_CACHE_LAYOUT_H_
