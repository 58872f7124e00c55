#ifndef HOTROW_COMMON_ROW_CACHE_ROW_INDEX_H_
#define HOTROW_COMMON_ROW_CACHE_ROW_INDEX_H_

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "common/row_cache/layout.h"

namespace hotrow::row_cache {

// Finds the slot of a table's key. It is cut into segments that are resized one at a time, so that
// growing a large index never stalls for long.
//
// One writer. Readers may call the const members meanwhile; they can miss an entry if `moves`
// changes, and must check the slot that they are led to.
class RowIndex {
 public:
  // The share of a segment's entries that may be in use before it should grow.
  static constexpr double kMaxLoad = 0.85;

  // What a segment was before Rebuild. Readers may still be in it.
  struct Retired {
    std::unique_ptr<Segment> segment;
    std::vector<PageId> pages;
  };

  // The way to the segments, in a form that a loop can keep in registers.
  struct View {
    std::span<const std::atomic<const Segment*>> segments;

    const Segment& SegmentOf(KeyHash hash) const {
      return *segments[hash.segment(segments.size())].load(std::memory_order_acquire);
    }
  };

  RowIndex(const Arena& arena, size_t max_pages);

  size_t segment_count() const { return published_.size(); }
  View view() const { return {published_}; }
  const Segment& SegmentOf(KeyHash hash) const { return view().SegmentOf(hash); }

  std::optional<SlotId> Find(KeyHash hash, TableTag table, Key key) const;
  uint64_t moves() const { return moves_.load(std::memory_order_acquire); }

  // Fails if the key's buckets are full and none of their entries can move.
  bool Insert(KeyHash hash, SlotId slot);
  void Remove(KeyHash hash, SlotId slot);

  // A short memory of evicted keys, so that one that comes back keeps its standing.
  void RememberGhost(KeyHash hash, uint8_t uses);
  std::optional<uint8_t> TakeGhost(KeyHash hash);

  size_t entries(size_t segment) const { return parts_[segment].entries; }
  std::span<const PageId> pages(size_t segment) const { return parts_[segment].pages; }
  double entries_per_page() const;

  // Moves a segment to `pages`. The slots of entries that found no place go to `dropped`.
  Retired Rebuild(size_t segment, std::vector<PageId> pages, std::vector<SlotId>& dropped);

 private:
  struct Part {
    std::unique_ptr<Segment> segment;
    std::vector<PageId> pages;
    size_t entries = 0;
  };

  std::unique_ptr<Segment> MakeSegment(std::span<const PageId> pages);

  const Arena arena_;
  Bucket empty_bucket_;  // Stands in for the pages of a segment that has none.
  std::vector<Part> parts_;
  std::vector<std::atomic<const Segment*>> published_;
  alignas(kCacheLineBytes) std::atomic<uint64_t> moves_{0};
};

}  // namespace hotrow::row_cache

#endif  // HOTROW_COMMON_ROW_CACHE_ROW_INDEX_H_
