#ifndef HOTROW_COMMON_ROW_CACHE_PROBE_H_
#define HOTROW_COMMON_ROW_CACHE_PROBE_H_

#include <span>
#include <vector>

#include "common/row_cache/change_clock.h"
#include "common/row_cache/layout.h"
#include "common/row_cache/row_index.h"
#include "common/stamp_floor.h"

namespace hotrow::row_cache {

// One table's lookup.
struct Probe {
  Arena arena;
  PageShape shape;
  const RowIndex* index = nullptr;
  const ChangeClock* clock = nullptr;
  TableTag table = 0;
  StampFloor floor;
  uint8_t use_step = 0;  // What a hit adds to its row's count.

  const Key* keys = nullptr;
  std::byte* rows = nullptr;
  size_t copy_bytes = 0;  // From the start of each row; also the stride of `rows`.
  uint8_t* marks = nullptr;
  uint64_t* stale = nullptr;
  bool* gave_up = nullptr;
};

// Copies the rows of keys [begin, end) that are cached, and appends the positions of the others to
// `misses`. Their places in `rows` may be scribbled on. The caller must be a registered reader.
void ProbeRange(const Probe& probe, size_t begin, size_t end, std::vector<size_t>& misses);

}  // namespace hotrow::row_cache

#endif  // HOTROW_COMMON_ROW_CACHE_PROBE_H_
