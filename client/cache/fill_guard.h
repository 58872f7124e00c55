#ifndef HOTROW_CLIENT_CACHE_FILL_GUARD_H_
#define HOTROW_CLIENT_CACHE_FILL_GUARD_H_

#include <cstdint>
#include <span>
#include <vector>

#include "client/cache/cache_device.h"

namespace hotrow::internal {

// Decides which fetched rows a cache may keep, so that a key never goes back in time.
//
// Of two fetches that overlap, either may have read the newer row. So a row may be kept only if the
// client has not written its key since the lookup began, and every fetch of the key that finished
// since then got the same bytes. The history is a fixed table in which keys may collide; a
// collision refuses a row that was fine, never the reverse. Not thread-safe.
class FillGuard {
 public:
  // What a lookup knew to be over when it began. Fills and writes are each numbered from 1.
  struct Start {
    uint64_t fills = 0;
    uint64_t writes = 0;
  };

  explicit FillGuard(size_t bytes);

  void NoteWrite(uint64_t write, uint32_t table, std::span<const Key> keys);

  // Notes the rows, and returns the positions of those that must not be kept, in order.
  std::vector<size_t> NoteFill(uint64_t fill, Start start, const RowBatch& batch);

 private:
  struct Cell {
    uint64_t digest = 0;  // Of the table, key, row and found flag of the last fill.
    uint64_t last_fill = 0;
    uint64_t last_other_fill = 0;  // The last with another digest.
    uint64_t last_write = 0;
  };

  Cell& CellOf(uint32_t table, Key key);

  std::vector<Cell> cells_;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CACHE_FILL_GUARD_H_
