#include "common/row_cache/row_index.h"

#include <algorithm>
#include <bit>
#include <memory>

namespace hotrow::row_cache {
namespace {

std::array<size_t, 2> BucketsOf(const Segment& segment, KeyHash hash) {
  const size_t first = hash.bucket(segment.buckets);
  return {first, segment.OtherBucket(first, hash.digest())};
}

uint64_t MakeEntry(KeyHash hash, SlotId slot) {
  return uint64_t{hash.digest()} << kSlotBits | slot;
}

bool ReplaceEntry(Bucket& bucket, uint64_t from, uint64_t to) {
  for (Relaxed<uint64_t>& entry : bucket.entries) {
    if (entry.get() != from) continue;
    entry.publish(to);
    return true;
  }
  return false;
}

// Puts `entry` in the bucket, if need be after a chain of up to `moves` others have made way. Each
// is in its new place, and counted in `moved`, before it leaves the old one.
bool Place(const Segment& segment, size_t bucket, uint64_t entry, int moves,
           std::atomic<uint64_t>& moved) {
  if (moves == 0) return ReplaceEntry(segment.At(bucket), 0, entry);
  for (Relaxed<uint64_t>& cell : segment.At(bucket).entries) {
    const uint64_t resident = cell.get();
    const size_t other = segment.OtherBucket(bucket, DigestOf(resident));
    // Shorter chains are tried first, so a chain that succeeds never visits a bucket twice.
    if (!Place(segment, other, resident, moves - 1, moved)) continue;
    moved.store(moved.load(std::memory_order_relaxed) + 1, std::memory_order_release);
    cell.publish(entry);
    return true;
  }
  return false;
}

bool InsertEntry(const Segment& segment, KeyHash hash, SlotId slot, std::atomic<uint64_t>& moved) {
  constexpr int kMostMoves = 3;
  for (int moves = 0; moves <= kMostMoves && segment.buckets != 0; ++moves) {
    for (const size_t bucket : BucketsOf(segment, hash)) {
      if (Place(segment, bucket, MakeEntry(hash, slot), moves, moved)) return true;
    }
  }
  return false;
}

uint64_t GhostDigest(KeyHash hash) { return hash.digest() >> 12 | 1; }

}  // namespace

// A segment serves under twice kMaxPages pages, and even the narrowest rows spend less than half
// of their memory on index.
RowIndex::RowIndex(const Arena& arena, size_t max_pages)
    : arena_(arena),
      parts_(std::bit_floor(std::max<size_t>(1, max_pages / Segment::kMaxPages))),
      published_(parts_.size()) {
  for (size_t i = 0; i < parts_.size(); ++i) {
    parts_[i].segment = MakeSegment({});
    published_[i].store(parts_[i].segment.get(), std::memory_order_release);
  }
}

std::optional<SlotId> RowIndex::Find(KeyHash hash, TableTag table, Key key) const {
  const Segment& segment = SegmentOf(hash);
  for (const size_t bucket : BucketsOf(segment, hash)) {
    for (const Relaxed<uint64_t>& cell : segment.At(bucket).entries) {
      const uint64_t entry = cell.follow();
      if (DigestOf(entry) != hash.digest()) continue;
      const SlotHeader& header = arena_.Header(SlotOf(entry));
      if (header.key.get() == key && header.table.get() == table) return SlotOf(entry);
    }
  }
  return std::nullopt;
}

bool RowIndex::Insert(KeyHash hash, SlotId slot) {
  Part& part = parts_[hash.segment(segment_count())];
  if (!InsertEntry(*part.segment, hash, slot, moves_)) return false;
  ++part.entries;
  return true;
}

void RowIndex::Remove(KeyHash hash, SlotId slot) {
  Part& part = parts_[hash.segment(segment_count())];
  for (const size_t bucket : BucketsOf(*part.segment, hash)) {
    if (!ReplaceEntry(part.segment->At(bucket), MakeEntry(hash, slot), 0)) continue;
    --part.entries;
    return;
  }
}

void RowIndex::RememberGhost(KeyHash hash, uint8_t uses) {
  const Segment& segment = SegmentOf(hash);
  uint64_t& ghosts = segment.At(hash.bucket(segment.buckets)).ghosts;
  ghosts = ghosts << 16 | GhostDigest(hash) << 4 | uses;
}

std::optional<uint8_t> RowIndex::TakeGhost(KeyHash hash) {
  const Segment& segment = SegmentOf(hash);
  uint64_t& ghosts = segment.At(hash.bucket(segment.buckets)).ghosts;
  for (int shift = 0; shift < 64; shift += 16) {
    const uint64_t ghost = ghosts >> shift & 0xffff;
    if (ghost >> 4 != GhostDigest(hash)) continue;
    const uint64_t newer = (uint64_t{1} << shift) - 1;
    ghosts = (ghosts & newer) | (ghosts >> 16 & ~newer);
    return ghost & kMaxUses;
  }
  return std::nullopt;
}

double RowIndex::entries_per_page() const {
  const size_t buckets = arena_.page_bytes / sizeof(Bucket);
  return static_cast<double>(buckets * Bucket::kEntries);
}

RowIndex::Retired RowIndex::Rebuild(size_t segment, std::vector<PageId> pages,
                                    std::vector<SlotId>& dropped) {
  constexpr size_t kBucketsAhead = 4;
  Part& part = parts_[segment];
  const Segment& old = *part.segment;
  std::unique_ptr<Segment> rebuilt = MakeSegment(pages);
  std::atomic<uint64_t> unseen_moves{0};
  for (size_t bucket = 0; bucket < old.buckets; ++bucket) {
    for (const auto& entry : old.At(std::min(bucket + kBucketsAhead, old.buckets - 1)).entries) {
      __builtin_prefetch(&arena_.Header(SlotOf(entry.get())));
    }
    for (const auto& entry : old.At(bucket).entries) {
      if (entry.get() == 0) continue;
      const SlotId slot = SlotOf(entry.get());
      const SlotHeader& header = arena_.Header(slot);
      if (InsertEntry(*rebuilt, KeyHash::Of(header.table.get(), header.key.get()), slot,
                      unseen_moves))
        continue;
      dropped.push_back(slot);
      --part.entries;
    }
  }
  published_[segment].store(rebuilt.get(), std::memory_order_release);
  return {std::exchange(part.segment, std::move(rebuilt)),
          std::exchange(part.pages, std::move(pages))};
}

std::unique_ptr<Segment> RowIndex::MakeSegment(std::span<const PageId> pages) {
  const size_t per_page = arena_.page_bytes / sizeof(Bucket);
  auto segment = std::make_unique<Segment>();
  segment->buckets = pages.size() * per_page;
  segment->page_shift = std::countr_zero(per_page);
  segment->pages[0] = &empty_bucket_;
  for (size_t i = 0; i < pages.size(); ++i) {
    segment->pages[i] = reinterpret_cast<Bucket*>(arena_.base + pages[i] * arena_.page_bytes);
    std::uninitialized_value_construct_n(segment->pages[i], per_page);
  }
  return segment;
}

}  // namespace hotrow::row_cache
