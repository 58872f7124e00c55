#ifndef HOTROW_CLIENT_TRAIN_KEY_ROUTES_H_
#define HOTROW_CLIENT_TRAIN_KEY_ROUTES_H_

#include <cstdint>
#include <span>
#include <vector>

#include "client/train/scratch_buffer.h"
#include "client/train/train_device.h"

namespace hotrow::internal {

// One rank's share of a batch's distinct keys, by table.
struct KeyShare {
  std::vector<Key> keys;
  std::vector<uint32_t> table_ends;
};

// Between two ranks, the rows or the gradients of a share's keys travel side by side, table after
// table, each with `widths[table]` floats. Calls visit(table, begin, end, at) for each table that
// has keys, whose floats begin `at` that many from the share's first, and returns how many floats
// there are in all.
template <typename Visit>
size_t LayOutShare(std::span<const uint32_t> table_ends, std::span<const uint32_t> widths,
                   const Visit& visit) {
  size_t at = 0;
  for (uint32_t table = 0, begin = 0; table < table_ends.size(); begin = table_ends[table++]) {
    if (begin == table_ends[table]) continue;
    visit(table, begin, table_ends[table], at);
    at += PaddedFloats(size_t{table_ends[table] - begin} * widths[table]);
  }
  return at;
}

inline size_t FloatsOfShare(std::span<const uint32_t> table_ends,
                            std::span<const uint32_t> widths) {
  return LayOutShare(table_ends, widths, [](uint32_t, uint32_t, uint32_t, size_t) {});
}

// Those of a share whose floats begin at `start`.
void AppendRuns(std::span<const uint32_t> table_ends, std::span<const uint32_t> widths,
                float* start, std::vector<PackedRun>& runs);

// The share of a batch's distinct keys that each rank owns.
class KeyRoutes {
 public:
  KeyRoutes(KeysByOwner sorted, uint32_t ranks);

  // A lone rank owns them all, in their own order, and nobody asks it for its KeysOf.
  static KeyRoutes OfLoneRank(std::span<const uint32_t> table_ends) {
    return {{.ends = {table_ends.begin(), table_ends.end()}}, 1};
  }

  std::span<const uint32_t> TableEndsOf(uint32_t rank) const {
    return std::span(table_ends_).subspan(rank * tables_, tables_);
  }
  std::span<const Key> KeysOf(uint32_t rank) const {
    return std::span(keys_).subspan(firsts_[rank], TableEndsOf(rank).back());
  }

  // For DeviceBatch::Addresses, if each rank's share begins at `starts[rank]`.
  std::vector<PackedRun> Runs(std::span<float* const> starts,
                              std::span<const uint32_t> widths) const;

 private:
  std::vector<Key> keys_;
  std::vector<uint32_t> table_ends_;  // Each rank's, counted from its first key.
  size_t tables_;
  std::vector<uint32_t> firsts_;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_KEY_ROUTES_H_
