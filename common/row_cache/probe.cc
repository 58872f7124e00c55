// The lookup's inner loop, compiled once per instruction set.
//
// A lookup is two dependent trips to DRAM, one for the bucket and one for the row. So keys go
// through in blocks, first the one trip and then the other, each in short loops that prefetch
// in bursts. One loop that overlaps the two trips is no faster.
//
// Buckets and rows are read with plain vector loads while the writer may be changing them, and the
// sequence lock then rejects what was read. ThreadSanitizer cannot judge that, so this file is
// built without it; a stress test with self-checking rows stands in.

#include "common/row_cache/probe.h"

#include <algorithm>
#include <bit>

#include "common/prefetch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/row_cache/probe.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace hotrow::row_cache::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// The bucket's first entry with this digest, or 0. Sets `raced` if that entry changed meanwhile,
// since it may have been another key's, with ours behind it.
HWY_INLINE uint64_t MatchBucket(const Bucket& bucket, uint32_t digest, uint64_t& raced) {
  constexpr size_t kWords = sizeof(Bucket) / sizeof(uint64_t);
  const hn::CappedTag<uint64_t, kWords> d;
  const auto* const words = reinterpret_cast<const uint64_t*>(&bucket);
  unsigned matches = 0;
  for (size_t i = 0; i < kWords; i += hn::Lanes(d)) {
    const auto digests = hn::ShiftRight<kSlotBits>(hn::Load(d, words + i));
    uint8_t bits[8] = {};
    hn::StoreMaskBits(d, hn::Eq(digests, hn::Set(d, digest)), bits);
    matches |= unsigned{bits[0]} << i;
  }
  matches &= (1U << Bucket::kEntries) - 1;
  // Without a branch, which would be mispredicted for each key in its second bucket: if none
  // matches, the last entry is read.
  const int word = std::countr_zero(matches | 1U << (Bucket::kEntries - 1));
  const uint64_t entry = __atomic_load_n(words + word, __ATOMIC_RELAXED);
  // The writer may have moved another key's entry here since, and our version says nothing of that.
  const uint64_t keep = -static_cast<uint64_t>(DigestOf(entry) == digest);
  raced |= matches & ~keep;
  return entry & keep;
}

HWY_INLINE void CopyRow(const std::byte* HWY_RESTRICT from, std::byte* HWY_RESTRICT to,
                        size_t bytes) {
  const hn::CappedTag<uint8_t, kCacheLineBytes> d;
  const size_t lanes = hn::Lanes(d);
  const auto* const source = reinterpret_cast<const uint8_t*>(from);
  auto* const target = reinterpret_cast<uint8_t*>(to);
  size_t at = 0;
  for (; lanes >= 16 && at + kCacheLineBytes <= bytes; at += kCacheLineBytes) {
    for (size_t i = 0; i < kCacheLineBytes; i += lanes) {
      hn::StoreU(hn::LoadU(d, source + at + i), d, target + at + i);
    }
  }
  for (; at + 16 <= bytes; at += 16) hwy::CopyBytes<16>(source + at, target + at);
  for (; at < bytes; at += sizeof(float)) hwy::CopyBytes<sizeof(float)>(source + at, target + at);
}

// Must be read before the key's index entry. The entry's slot then holds a key of the same digest,
// and so of the same lock, for as long as the version stays. Read afterwards, the slot could have
// passed to a key of another lock, and its header could be seen half written.
HWY_INLINE uint32_t VersionOf(const Probe& p, KeyHash hash) {
  return p.versions->Of(hash).load(std::memory_order_acquire);
}

HWY_INLINE RowAge AgeOf(const StampFloor& floor, const SlotHeader& header, Key key) {
  if (floor.highest == 0) return RowAge::kFresh;
  return floor.Judge(header.stamp(), key, [](const StampLimits* limits) { return *limits; });
}

// Copies the row in `slot` if it is that of key `i`, is usable, and is still at version `before`.
HWY_INLINE bool TryCopy(const Probe& p, size_t i, KeyHash hash, uint32_t before, SlotId slot) {
  const std::atomic<uint32_t>& version = p.versions->Of(hash);
  SlotHeader& header = p.arena.Header(slot);
  if (HWY_UNLIKELY(header.key.get() != p.keys[i] || header.table.get() != p.table)) return false;
  if (const uint8_t uses = header.uses.get(); uses < kMaxUses) {
    header.uses.set(std::min<uint8_t>(uses + p.use_step, kMaxUses));
  }
  const RowAge age = AgeOf(p.floor, header, p.keys[i]);
  if (age == RowAge::kExpired) return false;
  if (p.marks != nullptr) p.marks[i] = header.mark();
  CopyRow(p.arena.Row(slot, p.shape), p.rows + i * p.copy_bytes, p.copy_bytes);
  std::atomic_thread_fence(std::memory_order_acquire);
  if (before % 2 != 0 || version.load(std::memory_order_relaxed) != before) return false;
  if (HWY_UNLIKELY(age == RowAge::kStale)) ++*p.stale;
  return true;
}

// Whether an entry that was not found since the index had made `moves` may yet be there.
HWY_INLINE bool MayHaveMoved(const Probe& p, uint64_t moves) {
  std::atomic_thread_fence(std::memory_order_acquire);
  return p.index->moves() != moves;
}

// For when another key has the same digest, or the writer got in the way.
HWY_NOINLINE bool RetryCopy(const Probe& p, size_t i, KeyHash hash) {
  constexpr int kAttempts = 16;
  Probe uncounted = p;
  uncounted.use_step = 0;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const uint32_t before = VersionOf(p, hash);
    const uint64_t moves = p.index->moves();
    const std::optional<SlotId> slot = p.index->Find(hash, p.table, p.keys[i]);
    if (!slot && MayHaveMoved(p, moves)) continue;
    if (!slot || AgeOf(p.floor, p.arena.Header(*slot), p.keys[i]) == RowAge::kExpired) return false;
    if (TryCopy(uncounted, i, hash, before, *slot)) return true;
  }
  if (p.gave_up != nullptr) *p.gave_up = true;
  return false;
}

constexpr size_t kBlockKeys = 512;

// Sets each key's hash, its version, and its index entry or 0. Returns false if a 0 may be wrong.
HWY_INLINE bool FindEntries(const Probe& p, const Key* keys, size_t count, KeyHash* hashes,
                            uint32_t* versions, uint64_t* entries) {
  // Both buckets must be of one segment, since an entry may change sides when that is rebuilt.
  const Segment* segments[kBlockKeys];
  const Bucket* buckets[kBlockKeys];
  for (size_t i = 0; i < count; ++i) hashes[i] = KeyHash::Of(p.table, keys[i]);
  const auto locate = [&](size_t i) HWY_ATTR {
    const KeyHash hash = hashes[i];
    versions[i] = VersionOf(p, hash);
    const Segment& segment = p.index->SegmentOf(hash);
    segments[i] = &segment;
    buckets[i] = &segment.At(hash.bucket(segment.buckets));
    PrefetchLine(buckets[i]);
  };
  uint64_t raced = 0;
  PrefetchInBursts(count, locate, [&](size_t i) HWY_ATTR {
    entries[i] = MatchBucket(*buckets[i], hashes[i].digest(), raced);
  });
  uint16_t unmatched[kBlockKeys];
  size_t unmatched_count = 0;
  for (size_t i = 0; i < count; ++i) {
    unmatched[unmatched_count] = static_cast<uint16_t>(i);
    unmatched_count += entries[i] == 0 ? 1 : 0;
  }
  for (size_t n = 0; n < unmatched_count; ++n) {
    const KeyHash hash = hashes[unmatched[n]];
    const Segment& segment = *segments[unmatched[n]];
    buckets[n] = &segment.At(segment.OtherBucket(hash.bucket(segment.buckets), hash.digest()));
    PrefetchLine(buckets[n]);
  }
  for (size_t n = 0; n < unmatched_count; ++n) {
    entries[unmatched[n]] = MatchBucket(*buckets[n], hashes[unmatched[n]].digest(), raced);
  }
  return raced == 0;
}

HWY_INLINE void PrefetchSlot(const Probe& p, uint64_t entry) {
  // Past its first lines, the hardware's own prefetcher takes over a long row.
  constexpr size_t kMostBytes = 8 * kCacheLineBytes;
  PrefetchLine(&p.arena.Header(SlotOf(entry)));
  const std::byte* const row = p.arena.Row(SlotOf(entry), p.shape);
  const size_t bytes = std::min(p.copy_bytes, kMostBytes);
  for (size_t at = 0; at < bytes; at += kCacheLineBytes) PrefetchLine(row + at);
  if (p.shape.row_bytes % kCacheLineBytes != 0) PrefetchLine(row + bytes - 1);
}

// `kCopyBytes` is the probe's, or 0 for any.
template <size_t kCopyBytes>
HWY_NOINLINE void ProbeBlocks(const Probe& probe, size_t begin, size_t end,
                              std::vector<size_t>& misses) {
  Probe p = probe;  // A local copy, which stores to the rows cannot alias.
  if constexpr (kCopyBytes != 0) p.copy_bytes = kCopyBytes;
  KeyHash hashes[kBlockKeys];
  uint32_t versions[kBlockKeys];
  uint64_t entries[kBlockKeys];
  for (size_t first = begin; first < end; first += kBlockKeys) {
    const size_t count = std::min(kBlockKeys, end - first);
    const uint64_t moves = p.index->moves();
    const bool has_moved =
        !FindEntries(p, p.keys + first, count, hashes, versions, entries) || MayHaveMoved(p, moves);
    const auto prefetch = [&](size_t i) HWY_ATTR { PrefetchSlot(p, entries[i]); };
    PrefetchInBursts(count, prefetch, [&](size_t i) HWY_ATTR {
      if (HWY_LIKELY(entries[i] != 0 &&
                     TryCopy(p, first + i, hashes[i], versions[i], SlotOf(entries[i]))))
        return;
      if ((entries[i] == 0 && !has_moved) || !RetryCopy(probe, first + i, hashes[i])) {
        misses.push_back(first + i);
      }
    });
  }
}

// Rows of several lines are copied a seventh faster when the compiler knows their width.
void ProbeRangeImpl(const Probe& probe, size_t begin, size_t end, std::vector<size_t>& misses) {
  switch (probe.copy_bytes) {
    case 64:
      return ProbeBlocks<64>(probe, begin, end, misses);
    case 128:
      return ProbeBlocks<128>(probe, begin, end, misses);
    case 256:
      return ProbeBlocks<256>(probe, begin, end, misses);
    case 512:
      return ProbeBlocks<512>(probe, begin, end, misses);
    default:
      return ProbeBlocks<0>(probe, begin, end, misses);
  }
}

}  // namespace hotrow::row_cache::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace hotrow::row_cache {

HWY_EXPORT(ProbeRangeImpl);

void ProbeRange(const Probe& probe, size_t begin, size_t end, std::vector<size_t>& misses) {
  HWY_DYNAMIC_DISPATCH(ProbeRangeImpl)(probe, begin, end, misses);
}

}  // namespace hotrow::row_cache
#endif
