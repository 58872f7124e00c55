#ifndef HOTROW_COMMON_ROW_CACHE_ROW_CACHE_H_
#define HOTROW_COMMON_ROW_CACHE_ROW_CACHE_H_

#include <atomic>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/mutex.h"
#include "common/row_cache/change_clock.h"
#include "common/row_cache/layout.h"
#include "common/row_cache/page_pool.h"
#include "common/row_cache/reader_registry.h"
#include "common/row_cache/row_index.h"
#include "common/row_cache/slabs.h"
#include "common/stamp_floor.h"
#include "hotrow/key.h"

namespace hotrow {

// Rows of many tables in one budget of host memory: a server's host tier, and the worker cache on
// a machine without a GPU. It holds only copies, so any row may be dropped at any time.
//
// Thread-safe. Lookups take no lock and never see half a row; one that races with a write may miss
// a row that is there. Writes take turns, and show in every lookup that starts after they return.
class RowCache {
 public:
  // A table's place in the cache. Destroying it drops the table's rows; the cache must outlive it.
  class Table {
   public:
    ~Table() { cache_.DropTable(*this); }
    Table(const Table&) = delete;
    Table& operator=(const Table&) = delete;

   private:
    friend class RowCache;
    Table(RowCache& cache, row_cache::TableTag tag, row_cache::SizeClass& size_class)
        : cache_(cache), tag_(tag), size_class_(size_class) {}

    RowCache& cache_;
    const row_cache::TableTag tag_;
    row_cache::SizeClass& size_class_;
  };

  // What Put does with a key that is not cached when the cache is full.
  enum class WhenFull { kEvict, kSkip };

  // What a worker cache asks of a lookup beyond the rows.
  struct Notes {
    StampFloor floor;           // Rows that it judges expired are misses.
    uint8_t* marks = nullptr;   // Null, or room for the mark of each key that hits.
    uint64_t* stale = nullptr;  // Counts the stale hits. It may be null if the floor allows none.
    bool* gave_up = nullptr;  // If given, it is set if a key was missed that may have a usable row.
  };

  struct Usage {
    uint64_t rows = 0;
    uint64_t bytes = 0;
    uint64_t capacity_bytes = 0;
  };

  static absl::StatusOr<std::unique_ptr<RowCache>> Create(size_t max_bytes);

  // Rows too wide for a page, a 64th to a 128th of a small cache, are never cached.
  absl::StatusOr<std::unique_ptr<Table>> AddTable(size_t row_floats);

  // Copies the first `floats` of each cached row to its place in `rows`, and appends the positions
  // of the other keys to `misses`.
  void Lookup(const Table& table, std::span<const Key> keys, size_t floats, float* rows,
              std::vector<size_t>& misses, const Notes& notes = {{}, nullptr, nullptr, nullptr});

  // The positions of the keys that have a row, whatever its stamp. It counts as no use of them.
  std::vector<size_t> Holds(const Table& table, std::span<const Key> keys);

  // Calls `visit`, with no lock held, for the key and use count of each of the table's rows, and
  // stops at its first error. A row that is written meanwhile may be left out or come twice.
  absl::Status ForEachRow(const Table& table,
                          absl::FunctionRef<absl::Status(Key, uint8_t uses)> visit);

  // Replaces the rows that are cached, and adds others. Each keeps the stamp, which is any number
  // below 2^39, and its own 0 or 1 from `marks`. Those that are added count as used `first_uses`
  // times.
  void Put(const Table& table, std::span<const Key> keys, const float* rows, WhenFull when_full,
           uint64_t stamp = 0, const uint8_t* marks = nullptr, uint8_t first_uses = 0);
  void Erase(const Table& table, std::span<const Key> keys);

  // Drops the rows, of all tables, whose keys are `unwanted`. Others' writes go on meanwhile.
  void EraseIf(const std::function<bool(Key)>& unwanted);

  // Moves the capacity, within what the cache was created with. Memory above it is released.
  void SetCapacity(size_t bytes);

  Usage usage();

  // Spares the tables that are destroyed from now on the work of dropping their rows. Nothing else
  // may use the cache afterwards.
  void Abandon() { abandoned_ = true; }

 private:
  using KeyHash = row_cache::KeyHash;
  using PageId = row_cache::PageId;
  using SizeClass = row_cache::SizeClass;
  using SlotId = row_cache::SlotId;

  explicit RowCache(MappedMemory memory);

  void DropTable(const Table& table);

  // Calls `visit` for the table's slots in the first of its pages from `first` on, and returns
  // that.
  std::optional<PageId> VisitPage(const Table& table, PageId first,
                                  absl::FunctionRef<void(SlotId)> visit)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Calls visit(position, hash, slot if cached) for each key, with their memory prefetched.
  template <typename Visit>
  void ForEachKey(const Table& table, std::span<const Key> keys, Visit visit)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::optional<SlotId> FindRoom(SizeClass& size_class, KeyHash hash, WhenFull when_full)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Age(SizeClass& needy) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RemoveRow(SlotId slot) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void FreePages(std::span<const PageId> pages) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::optional<PageId> ClaimPage() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  void GrowIndexIfCrowded(size_t segment, const SizeClass& size_class)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ShrinkIndexIfSparse(size_t segment) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RebuildIndex(size_t segment, size_t pages) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  bool abandoned_ = false;
  Mutex mutex_;
  row_cache::PagePool pool_ ABSL_GUARDED_BY(mutex_);
  const row_cache::Arena arena_;
  row_cache::Slabs slabs_ ABSL_GUARDED_BY(mutex_);
  std::vector<bool> tags_in_use_ ABSL_GUARDED_BY(mutex_);
  size_t bytes_evicted_ ABSL_GUARDED_BY(mutex_) = 0;  // Since the last aging.
  size_t agings_ ABSL_GUARDED_BY(mutex_) = 0;

  alignas(row_cache::kCacheLineBytes) row_cache::RowIndex index_;
  // Until the cache is first full, counts rise fast, so that hits soon write no memory.
  std::atomic<uint8_t> use_step_{8};
  row_cache::ChangeClock clock_;
  row_cache::ReaderRegistry readers_;
};

}  // namespace hotrow

#endif  // HOTROW_COMMON_ROW_CACHE_ROW_CACHE_H_
