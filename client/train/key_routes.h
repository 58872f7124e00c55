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

// Which rank owns each distinct key of a batch. Ranks own equal ranges of the keys' hashes.
class KeyRoutes {
 public:
  // Waits for `stream` if the keys are on a GPU.
  static absl::StatusOr<KeyRoutes> Of(TrainDevice& device, const Distinct& batch, uint32_t ranks,
                                      StreamHandle stream, Deadline deadline);

  const KeyShare& ShareOf(uint32_t rank) const { return shares_[rank]; }

  // Where each key's floats lie if each rank's share begins at `starts[rank]`.
  std::vector<float*> Addresses(std::span<float* const> starts,
                                std::span<const uint32_t> widths) const;

 private:
  KeyRoutes(std::span<const Key> keys, std::span<const uint32_t> table_ends, uint32_t ranks);

  std::vector<KeyShare> shares_;
  std::vector<std::vector<uint32_t>> numbers_;  // Of each share's keys, among the batch's.
  size_t keys_;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_KEY_ROUTES_H_
