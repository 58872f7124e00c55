#include "common/row_cache/row_cache.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "common/row_cache/probe.h"
#include "common/status.h"
#include "hotrow/size.h"

namespace hotrow {
namespace {

using row_cache::ChangeClock;
using row_cache::RowIndex;
using row_cache::SlotHeader;

size_t CeilToSize(double value) { return static_cast<size_t>(std::ceil(value)); }

}  // namespace

absl::StatusOr<std::unique_ptr<RowCache>> RowCache::Create(size_t max_bytes) {
  constexpr size_t kSmallest = 32 * kKiB;
  constexpr size_t kLargest = 4096 * kGiB;
  if (max_bytes < kSmallest || max_bytes > kLargest) {
    return Invalid("a cache in host memory must be from {} to {}, not {}", FormatSize(kSmallest),
                   FormatSize(kLargest), FormatSize(max_bytes));
  }
  HOTROW_ASSIGN_OR_RETURN(MappedMemory memory, MappedMemory::Create(max_bytes));
  return std::unique_ptr<RowCache>(new RowCache(std::move(memory)));
}

RowCache::RowCache(MappedMemory memory)
    : pool_(std::move(memory)),
      arena_(pool_.arena()),
      slabs_(arena_, pool_.max_pages()),
      tags_in_use_(std::numeric_limits<row_cache::TableTag>::max()),
      index_(arena_, pool_.max_pages()) {}

absl::StatusOr<std::unique_ptr<RowCache::Table>> RowCache::AddTable(size_t row_floats) {
  const MutexLock lock(mutex_);
  const auto unused = std::find(tags_in_use_.begin() + 1, tags_in_use_.end(), false);
  if (unused == tags_in_use_.end()) {
    return Invalid("a cache holds at most {} tables", tags_in_use_.size() - 1);
  }
  *unused = true;
  const auto tag = static_cast<row_cache::TableTag>(unused - tags_in_use_.begin());
  return std::unique_ptr<Table>(new Table(*this, tag, slabs_.ClassFor(row_floats * sizeof(float))));
}

void RowCache::DropTable(const Table& table) {
  if (abandoned_) return;
  // A page at a time, so that other tables' writes go on meanwhile.
  for (PageId next = 0;;) {
    const MutexLock lock(mutex_);
    const std::optional<PageId> page = VisitPage(
        table, next, [&](SlotId slot) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { RemoveRow(slot); });
    if (!page) break;
    if (slabs_.IsEmpty(*page)) FreePages({&*page, 1});
    next = *page + 1;
  }
  const MutexLock lock(mutex_);
  tags_in_use_[table.tag_] = false;
}

absl::Status RowCache::ForEachRow(const Table& table,
                                  absl::FunctionRef<absl::Status(Key, uint8_t uses)> visit) {
  std::vector<std::pair<Key, uint8_t>> rows;
  for (PageId next = 0;; rows.clear()) {
    {
      const MutexLock lock(mutex_);
      const std::optional<PageId> page = VisitPage(table, next, [&](SlotId slot) {
        rows.emplace_back(arena_.Header(slot).key.get(), arena_.Header(slot).uses.get());
      });
      if (!page) return absl::OkStatus();
      next = *page + 1;
    }
    for (const auto& [key, uses] : rows) HOTROW_RETURN_IF_ERROR(visit(key, uses));
  }
}

std::optional<row_cache::PageId> RowCache::VisitPage(const Table& table, PageId first,
                                                     absl::FunctionRef<void(SlotId)> visit) {
  const auto found = table.size_class_.pages.lower_bound(first);
  if (found == table.size_class_.pages.end()) return std::nullopt;
  const PageId page = *found;
  for (uint32_t i = 0; i < table.size_class_.shape.slots; ++i) {
    const SlotId slot = slabs_.SlotAt(page, i);
    if (arena_.Header(slot).table.get() == table.tag_) visit(slot);
  }
  return page;
}

void RowCache::Lookup(const Table& table, std::span<const Key> keys, size_t floats, float* rows,
                      std::vector<size_t>& misses, const Notes& notes) {
  // Bounds how long the writer can wait for this reader to leave a page.
  constexpr size_t kKeysPerVisit = 4096;
  const row_cache::Probe probe = {.arena = arena_,
                                  .shape = table.size_class_.shape,
                                  .index = &index_,
                                  .clock = &clock_,
                                  .table = table.tag_,
                                  .floor = notes.floor,
                                  .use_step = use_step_.load(std::memory_order_relaxed),
                                  .keys = keys.data(),
                                  .rows = reinterpret_cast<std::byte*>(rows),
                                  .copy_bytes = floats * sizeof(float),
                                  .marks = notes.marks,
                                  .stale = notes.stale,
                                  .gave_up = notes.gave_up};
  for (size_t begin = 0; begin < keys.size(); begin += kKeysPerVisit) {
    const row_cache::ReaderRegistry::Visit visit(readers_);
    ProbeRange(probe, begin, std::min(keys.size(), begin + kKeysPerVisit), misses);
  }
}

template <typename Visit>
void RowCache::ForEachKey(const Table& table, std::span<const Key> keys, Visit visit) {
  constexpr size_t kStep = 8;
  const row_cache::PageShape& shape = table.size_class_.shape;
  const auto buckets_of = [&](Key key) {
    const KeyHash hash = KeyHash::Of(table.tag_, key);
    const row_cache::Segment& segment = index_.SegmentOf(hash);
    const size_t bucket = hash.bucket(segment.buckets);
    return std::array{&segment.At(bucket), &segment.At(segment.OtherBucket(bucket, hash.digest()))};
  };
  for (size_t n = 0; n < keys.size() + 2 * kStep; ++n) {
    if (n < keys.size()) {
      for (const row_cache::Bucket* bucket : buckets_of(keys[n])) __builtin_prefetch(bucket);
    }
    if (n - kStep < keys.size()) {
      const uint32_t digest = KeyHash::Of(table.tag_, keys[n - kStep]).digest();
      for (const row_cache::Bucket* bucket : buckets_of(keys[n - kStep])) {
        for (const auto& entry : bucket->entries) {
          if (row_cache::DigestOf(entry.get()) != digest) continue;
          const SlotId slot = row_cache::SlotOf(entry.get());
          __builtin_prefetch(&arena_.Header(slot), 1);
          for (size_t at = 0; at < std::min(shape.row_bytes, 512U);
               at += row_cache::kCacheLineBytes) {
            __builtin_prefetch(arena_.Row(slot, shape) + at, 1);
          }
        }
      }
    }
    if (const size_t i = n - 2 * kStep; i < keys.size()) {
      const KeyHash hash = KeyHash::Of(table.tag_, keys[i]);
      visit(i, hash, index_.Find(hash, table.tag_, keys[i]));
    }
  }
}

void RowCache::Put(const Table& table, std::span<const Key> keys, const float* rows,
                   WhenFull when_full, uint64_t stamp, const uint8_t* marks, uint8_t first_uses) {
  const row_cache::PageShape shape = table.size_class_.shape;
  if (shape.slots == 0) return;
  const MutexLock lock(mutex_);
  const auto put = [&](size_t i, KeyHash hash,
                       std::optional<SlotId> cached) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const std::optional<SlotId> slot =
        cached ? cached : FindRoom(table.size_class_, hash, when_full);
    if (!slot) return;
    SlotHeader& header = arena_.Header(*slot);
    {
      const ChangeClock::Change change(clock_, hash);
      header.key.set(keys[i]);
      header.table.set(table.tag_);
      header.SetStamp(stamp, marks != nullptr && marks[i] != 0);
      memcpy(arena_.Row(*slot, shape), rows + i * (shape.row_bytes / sizeof(float)),
             shape.row_bytes);
    }
    if (cached) return;
    const std::optional<uint8_t> past_uses = index_.TakeGhost(hash);
    header.uses.set(past_uses ? std::min<uint8_t>(*past_uses + 1, row_cache::kMaxUses)
                              : first_uses);
    if (!index_.Insert(hash, *slot)) RemoveRow(*slot);
  };
  ForEachKey(table, keys, put);
}

std::vector<size_t> RowCache::Holds(const Table& table, std::span<const Key> keys) {
  std::vector<size_t> held;
  const MutexLock lock(mutex_);
  ForEachKey(table, keys, [&](size_t i, KeyHash, std::optional<SlotId> slot) {
    if (slot) held.push_back(i);
  });
  return held;
}

void RowCache::Erase(const Table& table, std::span<const Key> keys) {
  const MutexLock lock(mutex_);
  ForEachKey(table, keys,
             [&](size_t, KeyHash hash, std::optional<SlotId> slot)
                 ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
                   if (!slot) return;
                   index_.RememberGhost(hash, arena_.Header(*slot).uses.get());
                   RemoveRow(*slot);
                 });
}

void RowCache::EraseIf(const std::function<bool(Key)>& unwanted) {
  for (PageId page = 0;; ++page) {
    const MutexLock lock(mutex_);
    if (page >= pool_.limit()) return;
    const SizeClass* const owner = slabs_.OwnerOf(page);
    if (owner == nullptr) continue;
    for (uint32_t i = 0; i < owner->shape.slots; ++i) {
      const SlotId slot = slabs_.SlotAt(page, i);
      const SlotHeader& header = arena_.Header(slot);
      if (header.table.get() != 0 && unwanted(header.key.get())) RemoveRow(slot);
    }
    if (slabs_.IsEmpty(page)) FreePages({&page, 1});
  }
}

void RowCache::SetCapacity(size_t bytes) {
  const MutexLock lock(mutex_);
  const PageId old_limit = pool_.limit();
  pool_.SetLimit(
      static_cast<PageId>(std::min<size_t>(bytes / arena_.page_bytes, pool_.max_pages())));
  const PageId limit = pool_.limit();
  if (limit >= old_limit) return;

  std::vector<PageId> row_pages;
  for (PageId page = limit; page < old_limit; ++page) {
    if (slabs_.OwnerOf(page) != nullptr) row_pages.push_back(page);
  }
  FreePages(row_pages);
  for (size_t segment = 0; segment < index_.segment_count(); ++segment) {
    const std::span<const PageId> pages = index_.pages(segment);
    if (std::any_of(pages.begin(), pages.end(), [&](PageId page) { return page >= limit; })) {
      RebuildIndex(segment, pages.size());
    }
  }
}

RowCache::Usage RowCache::usage() {
  const MutexLock lock(mutex_);
  return {slabs_.rows(), pool_.used_pages() * arena_.page_bytes, pool_.limit() * arena_.page_bytes};
}

std::optional<row_cache::SlotId> RowCache::FindRoom(SizeClass& size_class, KeyHash hash,
                                                    WhenFull when_full) {
  const auto has_room = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return !size_class.pages_with_room.empty() || pool_.free_pages() > 0;
  };
  if (!has_room()) {
    if (use_step_ != 1) use_step_ = 1;
    if (when_full == WhenFull::kSkip) return std::nullopt;
    Age(size_class);
  }
  GrowIndexIfCrowded(hash.segment(index_.segment_count()), size_class);

  if (size_class.pages_with_room.empty()) {
    const std::optional<PageId> page = size_class.pages.empty() ? ClaimPage() : pool_.Allocate();
    if (page) {
      slabs_.AddPage(size_class, *page);
    } else if (!size_class.pages.empty()) {
      const SlotId victim = slabs_.ChooseVictim(size_class);
      const SlotHeader& header = arena_.Header(victim);
      index_.RememberGhost(KeyHash::Of(header.table.get(), header.key.get()), header.uses.get());
      RemoveRow(victim);
    }
  }
  return slabs_.TakeFreeSlot(size_class);
}

// Counts fade at the pace of eviction, so a cache that hits keeps what it has learnt and one that
// misses adapts. This is also when pages move to the row size that has more use for them.
void RowCache::Age(SizeClass& needy) {
  constexpr size_t kPagesEvictedPerPageAged = 2;
  bytes_evicted_ += needy.shape.row_bytes + sizeof(SlotHeader);
  if (bytes_evicted_ < kPagesEvictedPerPageAged * arena_.page_bytes) return;
  bytes_evicted_ = 0;
  ShrinkIndexIfSparse(++agings_ % index_.segment_count());

  const std::optional<PageId> page = slabs_.NextPage(pool_.limit());
  if (!page) return;
  const bool can_compare = slabs_.OwnerOf(needy.hand_page) == &needy;
  if (slabs_.OwnerOf(*page) != &needy &&
      2 * slabs_.Uses(*page) <= (can_compare ? slabs_.Uses(needy.hand_page) : 0)) {
    FreePages({&*page, 1});
  } else {
    slabs_.HalveUses(*page);
  }
}

void RowCache::RemoveRow(SlotId slot) {
  SlotHeader& header = arena_.Header(slot);
  const KeyHash hash = KeyHash::Of(header.table.get(), header.key.get());
  {
    const ChangeClock::Change change(clock_, hash);
    header.table.set(0);
    index_.Remove(hash, slot);
  }
  slabs_.FreeSlot(slot);
}

void RowCache::FreePages(std::span<const PageId> pages) {
  for (const PageId page : pages) {
    for (uint32_t i = 0; !slabs_.IsEmpty(page); ++i) {
      const SlotId slot = slabs_.SlotAt(page, i);
      if (arena_.Header(slot).table.get() != 0) RemoveRow(slot);
    }
    slabs_.RemoveEmptyPage(page);
  }
  readers_.WaitForReaders();
  for (const PageId page : pages) pool_.Free(page);
}

std::optional<row_cache::PageId> RowCache::ClaimPage() {
  if (const std::optional<PageId> page = pool_.Allocate()) return page;
  if (const std::optional<PageId> page = slabs_.ChoosePage(pool_.limit())) FreePages({&*page, 1});
  return pool_.Allocate();
}

// Small steps, and none beyond the rows that can still come, keep the index under 16 bytes a row.
void RowCache::GrowIndexIfCrowded(size_t segment, const SizeClass& size_class) {
  constexpr double kStep = 1.35;
  const double per_page = index_.entries_per_page() * RowIndex::kMaxLoad;
  const auto pages = static_cast<double>(index_.pages(segment).size());
  const auto entries = static_cast<double>(index_.entries(segment));
  if (entries < pages * per_page) return;
  // Without free pages a rebuild costs rows, so it waits until inserts would begin to fail.
  if (pool_.free_pages() <= index_.pages(segment).size() && entries < 1.1 * pages * per_page)
    return;

  const double pages_per_row = 1.0 / size_class.shape.slots + 1 / per_page;
  const auto segments = static_cast<double>(index_.segment_count());
  const auto free_pages = static_cast<double>(pool_.free_pages());
  const double useful = (entries + free_pages / pages_per_row / segments) / per_page;
  // A rebuild needs the old pages and the new at once. If the next could get them only by evicting
  // rows, this one is the last.
  const bool last = free_pages - (kStep - 1) * entries * segments * pages_per_row < useful;
  const size_t least = std::max<size_t>(1, CeilToSize(pages * 1.1));
  const size_t step =
      last ? CeilToSize(useful) : static_cast<size_t>(std::min(useful + 1, pages * kStep));
  const size_t wanted = std::min(std::max(least, step), row_cache::Segment::kMaxPages);
  if (wanted > index_.pages(segment).size()) RebuildIndex(segment, wanted);
}

void RowCache::ShrinkIndexIfSparse(size_t segment) {
  const double full_pages =
      static_cast<double>(index_.entries(segment)) / index_.entries_per_page();
  const size_t pages = index_.pages(segment).size();
  const size_t wanted = CeilToSize(full_pages / 0.7);
  if (full_pages < 0.55 * static_cast<double>(pages) && wanted < pages)
    RebuildIndex(segment, wanted);
}

void RowCache::RebuildIndex(size_t segment, size_t pages) {
  std::vector<PageId> claimed;
  while (claimed.size() < pages) {
    const std::optional<PageId> page = ClaimPage();
    if (!page) break;  // Every row is gone, so any number of pages will do.
    claimed.push_back(*page);
  }
  std::vector<SlotId> dropped;
  const RowIndex::Retired retired = index_.Rebuild(segment, std::move(claimed), dropped);
  for (const SlotId slot : dropped) RemoveRow(slot);
  readers_.WaitForReaders();
  for (const PageId page : retired.pages) pool_.Free(page);
}

}  // namespace hotrow
