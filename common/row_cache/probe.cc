// The lookup's inner loop, compiled once per instruction set.
//
// A lookup is two dependent trips to DRAM, one for the bucket and one for the row. So keys go
// through in blocks, first the one trip and then the other, each in short loops that prefetch
// well ahead. One loop that overlaps the two trips is no faster. The loops act as if nothing were
// written; a third phase deals with misses, and with what the writer did meanwhile.
//
// Buckets and rows are read with plain vector loads while the writer may be changing them, and the
// ChangeClock then rejects what was read. ThreadSanitizer cannot judge that, so this file is
// built without it; a stress test with self-checking rows stands in.

#include "common/row_cache/probe.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <optional>
#include <span>

#include "common/prefetch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/row_cache/probe.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace hotrow::row_cache::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// The bucket's first entry with this digest, or 0. It has no branch, which would be mispredicted
// for each key in its second bucket. The writer may move entries meanwhile, so the empty `asm`
// keeps the compiler from reading the bucket twice.
HWY_INLINE uint64_t MatchBucket(const Bucket& bucket, uint64_t digest) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  constexpr unsigned kEntryMask = (1U << Bucket::kEntries) - 1;
  __m512i words = _mm512_load_si512(&bucket);
  asm("" : "+v"(words));
  const __mmask8 matches =
      _mm512_mask_cmpeq_epi64_mask(kEntryMask, _mm512_srli_epi64(words, kSlotBits),
                                   _mm512_set1_epi64(static_cast<int64_t>(digest)));
  return _mm512_maskz_compress_epi64(matches, words)[0];
#else
  constexpr size_t kWords = sizeof(Bucket) / sizeof(uint64_t);
  const hn::CappedTag<uint64_t, kWords> d;
  alignas(Bucket) uint64_t words[kWords];
  for (size_t i = 0; i < kWords; i += hn::Lanes(d)) {
    hn::Store(hn::Load(d, reinterpret_cast<const uint64_t*>(&bucket) + i), d, words + i);
  }
  asm("" : "+m"(words));
  unsigned matches = 0;
  for (size_t i = 0; i < kWords; i += hn::Lanes(d)) {
    const auto digests = hn::ShiftRight<kSlotBits>(hn::Load(d, words + i));
    uint8_t bits[8] = {};
    hn::StoreMaskBits(d, hn::Eq(digests, hn::Set(d, digest)), bits);
    matches |= unsigned{bits[0]} << i;
  }
  // If none matches, this is the last entry.
  const uint64_t entry = words[std::countr_zero(matches | 1U << (Bucket::kEntries - 1))];
  return entry & -static_cast<uint64_t>(DigestOf(entry) == digest);
#endif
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

HWY_INLINE RowAge AgeOf(const StampFloor& floor, const SlotHeader& header, Key key) {
  if (floor.highest == 0) return RowAge::kFresh;
  return floor.Judge(header.stamp(), key, [](const StampLimits* limits) { return *limits; });
}

// Copies the row in `slot` and returns its age, if it is that of key `i` and is usable. Otherwise
// it counts as expired. The clock has yet to say whether any of this holds.
HWY_INLINE RowAge CopyUnchecked(const Probe& p, size_t i, SlotId slot) {
  SlotHeader& header = p.arena.Header(slot);
  if (HWY_UNLIKELY(header.key.get() != p.keys[i] || header.table.get() != p.table))
    return RowAge::kExpired;
  if (const uint8_t uses = header.uses.get(); uses < kMaxUses) {
    header.uses.set(std::min<uint8_t>(uses + p.use_step, kMaxUses));
  }
  const RowAge age = AgeOf(p.floor, header, p.keys[i]);
  if (age == RowAge::kExpired) return age;
  if (p.marks != nullptr) p.marks[i] = header.mark();
  CopyRow(p.arena.Row(slot, p.shape), p.rows + i * p.copy_bytes, p.copy_bytes);
  return age;
}

// Whether an entry that was not found since the index had made `moves` may yet be there.
HWY_INLINE bool MayHaveMoved(const Probe& p, uint64_t moves) {
  std::atomic_thread_fence(std::memory_order_acquire);
  return p.index->moves() != moves;
}

// For when another key has the same digest, or the writer got in the way.
HWY_NOINLINE RowAge RetryCopy(const Probe& p, size_t i, KeyHash hash) {
  constexpr int kAttempts = 16;
  Probe uncounted = p;
  uncounted.use_step = 0;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const ChangeClock::Time start = p.clock->Now();
    const uint64_t moves = p.index->moves();
    const std::optional<SlotId> slot = p.index->Find(hash, p.table, p.keys[i]);
    if (!slot && MayHaveMoved(p, moves)) continue;
    if (!slot) return RowAge::kExpired;
    const RowAge age = CopyUnchecked(uncounted, i, *slot);
    std::atomic_thread_fence(std::memory_order_acquire);
    if (!p.clock->MayHaveChangedSince(start, hash)) return age;
  }
  if (p.gave_up != nullptr) *p.gave_up = true;
  return RowAge::kExpired;
}

constexpr size_t kBlockKeys = 512;

// The keys that go through each phase together.
struct Block {
  size_t first;  // In the probe's keys.
  size_t count;
  ChangeClock::Time start;
  bool has_moved;  // Whether an entry of 0 may be wrong.
  KeyHash hashes[kBlockKeys];
  uint64_t entries[kBlockKeys];
  RowAge ages[kBlockKeys];  // Of the copies.
};

// Sets each key's hash, and its index entry or 0.
HWY_INLINE void FindEntries(const Probe& p, Block& block) {
  const size_t count = block.count;
  const Key* const keys = p.keys + block.first;
  const TableTag table = p.table;
  const RowIndex::View index = p.index->view();
  uint64_t digests[kBlockKeys];
  for (size_t i = 0; i < count; ++i) {
    block.hashes[i] = KeyHash::Of(table, keys[i]);
    digests[i] = block.hashes[i].digest();
  }
  // Both buckets must be of one segment, since an entry may change sides when that is rebuilt.
  const Segment* segments[kBlockKeys];
  const Bucket* buckets[kBlockKeys];
  const uint64_t moves = p.index->moves();
  for (size_t i = 0; i < count; ++i) {
    const Segment& segment = index.SegmentOf(block.hashes[i]);
    segments[i] = &segment;
    buckets[i] = &segment.At(block.hashes[i].bucket(segment.buckets));
    PrefetchLine(buckets[i]);
  }
  uint16_t unmatched[kBlockKeys];
  size_t unmatched_count = 0;
  for (size_t i = 0; i < count; ++i) {
    block.entries[i] = MatchBucket(*buckets[i], digests[i]);
    unmatched[unmatched_count] = static_cast<uint16_t>(i);
    unmatched_count += block.entries[i] == 0 ? 1 : 0;
  }
  for (size_t n = 0; n < unmatched_count; ++n) {
    const KeyHash hash = block.hashes[unmatched[n]];
    const Segment& segment = *segments[unmatched[n]];
    buckets[n] = &segment.At(segment.OtherBucket(hash.bucket(segment.buckets), hash.digest()));
    PrefetchLine(buckets[n]);
  }
  for (size_t n = 0; n < unmatched_count; ++n) {
    block.entries[unmatched[n]] = MatchBucket(*buckets[n], digests[unmatched[n]]);
  }
  block.has_moved = MayHaveMoved(p, moves);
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

// Returns whether every key got a fresh row. `kCopyBytes` is the probe's, or 0 for any; a plain
// probe has no floor and wants no marks.
template <size_t kCopyBytes, bool kPlain>
bool CopyRows(const Probe& probe, Block& block) {
  Probe p = probe;  // A local copy, which stores to the rows cannot alias.
  if constexpr (kCopyBytes != 0) p.copy_bytes = kCopyBytes;
  if constexpr (kPlain) {
    p.floor = {};
    p.marks = nullptr;
  }
  const size_t first = block.first;
  bool all_fresh = true;
  std::fill_n(block.ages, block.count, RowAge::kFresh);
  const auto prefetch = [&](size_t i) HWY_ATTR { PrefetchSlot(p, block.entries[i]); };
  PrefetchInBursts(block.count, prefetch, [&](size_t i) HWY_ATTR {
    const uint64_t entry = block.entries[i];
    const RowAge age =
        HWY_LIKELY(entry != 0) ? CopyUnchecked(p, first + i, SlotOf(entry)) : RowAge::kExpired;
    if (HWY_LIKELY(age == RowAge::kFresh)) return;
    block.ages[i] = age;
    all_fresh = false;
  });
  return all_fresh;
}

// Rows of several lines are copied a seventh faster when the compiler knows their width.
template <bool kPlain>
auto CopierFor(size_t copy_bytes) {
  switch (copy_bytes) {
    case 64:
      return &CopyRows<64, kPlain>;
    case 128:
      return &CopyRows<128, kPlain>;
    case 256:
      return &CopyRows<256, kPlain>;
    case 512:
      return &CopyRows<512, kPlain>;
    default:
      return &CopyRows<0, kPlain>;
  }
}

// Copies again what may be wrong, counts the stale rows and lists the misses.
HWY_NOINLINE void Settle(const Probe& p, const Block& block, std::vector<size_t>& misses) {
  const auto is_spoiled = [&, written = p.clock->AnyChangeSince(block.start)](size_t i) {
    return written && p.clock->MayHaveChangedSince(block.start, block.hashes[i]);
  };
  uint16_t unsettled[kBlockKeys];
  size_t unsettled_count = 0;
  for (size_t i = 0; i < block.count; ++i) {
    unsettled[unsettled_count] = static_cast<uint16_t>(i);
    unsettled_count += is_spoiled(i) | (block.ages[i] != RowAge::kFresh);
  }
  for (const size_t i : std::span(unsettled, unsettled_count)) {
    RowAge age = block.ages[i];
    if (block.entries[i] == 0 ? block.has_moved : age == RowAge::kExpired || is_spoiled(i))
      age = RetryCopy(p, block.first + i, block.hashes[i]);
    if (age == RowAge::kExpired) misses.push_back(block.first + i);
    if (age == RowAge::kStale) ++*p.stale;
  }
}

void ProbeRangeImpl(const Probe& p, size_t begin, size_t end, std::vector<size_t>& misses) {
  const bool is_plain = p.floor.highest == 0 && p.marks == nullptr;
  const auto copy_rows = is_plain ? CopierFor<true>(p.copy_bytes) : CopierFor<false>(p.copy_bytes);
  Block block;
  for (block.first = begin; block.first < end; block.first += kBlockKeys) {
    block.count = std::min(kBlockKeys, end - block.first);
    block.start = p.clock->Now();
    FindEntries(p, block);
    const bool all_fresh = copy_rows(p, block);
    std::atomic_thread_fence(std::memory_order_acquire);
    if (!all_fresh || p.clock->AnyChangeSince(block.start)) Settle(p, block, misses);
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
