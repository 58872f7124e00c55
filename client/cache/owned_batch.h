#ifndef HOTROW_CLIENT_CACHE_OWNED_BATCH_H_
#define HOTROW_CLIENT_CACHE_OWNED_BATCH_H_

#include <algorithm>
#include <span>
#include <vector>

#include "client/cache/cache_device.h"
#include "common/duplicates.h"

namespace hotrow::internal {

// The batch must have a key.
inline size_t WordsOf(const RowBatch& batch) { return batch.rows.size() / batch.keys.size(); }

inline void CopyBatchRow(const RowBatch& from, size_t from_index, const RowBatch& to,
                         size_t to_index) {
  const size_t words = WordsOf(from);
  std::copy_n(&from.rows[from_index * words], words, &to.rows[to_index * words]);
  to.found[to_index] = from.found[from_index];
}

// The positions below `count` that are `wanted`.
template <typename Predicate>
std::vector<size_t> PositionsWhere(size_t count, Predicate wanted) {
  std::vector<size_t> positions;
  for (size_t i = 0; i < count; ++i) {
    if (wanted(i)) positions.push_back(i);
  }
  return positions;
}

// A RowBatch with its own memory.
class OwnedBatch {
 public:
  OwnedBatch(uint32_t table, std::vector<Key> keys, size_t words)
      : table_(table), keys_(std::move(keys)), rows_(keys_.size() * words), found_(keys_.size()) {}

  explicit OwnedBatch(const RowBatch& batch)
      : table_(batch.table),
        keys_(batch.keys.begin(), batch.keys.end()),
        rows_(batch.rows.begin(), batch.rows.end()),
        found_(batch.found.begin(), batch.found.end()),
        may_be_held_(batch.may_be_held) {}

  OwnedBatch(const RowBatch& whole, std::span<const size_t> positions)
      : OwnedBatch(whole.table, SelectKeys(whole.keys, positions), WordsOf(whole)) {
    may_be_held_ = whole.may_be_held;
    for (size_t i = 0; i < positions.size(); ++i) CopyBatchRow(whole, positions[i], view(), i);
  }

  // Moving the owner leaves it valid.
  RowBatch view() { return {table_, keys_, rows_, found_, may_be_held_}; }

 private:
  uint32_t table_;
  std::vector<Key> keys_;
  std::vector<float> rows_;
  std::vector<uint8_t> found_;
  bool may_be_held_ = false;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CACHE_OWNED_BATCH_H_
