#include "common/duplicates.h"

#include <algorithm>
#include <bit>

#include "common/key_hash.h"

namespace hotrow {

DistinctKeys::DistinctKeys(std::span<const Key> batch) : numbers_(batch.size()) {
  if (batch.empty()) return;
  // The table holds numbers plus 1. A salt that varies keeps a peer from choosing keys that
  // collide.
  std::vector<uint32_t> table(std::bit_ceil(2 * batch.size() + 1));
  const uint64_t salt = HashKey(reinterpret_cast<uintptr_t>(table.data()));
  const size_t mask = table.size() - 1;
  keys_.resize(batch.size());
  uint32_t count = 0;
  constexpr size_t kBlock = 64;
  size_t cells[kBlock];
  for (size_t first = 0; first < batch.size(); first += kBlock) {
    const std::span<const Key> block = batch.subspan(first, std::min(kBlock, batch.size() - first));
    for (size_t i = 0; i < block.size(); ++i) {
      __builtin_prefetch(&table[cells[i] = HashKey(block[i] ^ salt) & mask]);
    }
    // Whether a key is new cannot be predicted, so that takes no branch: each is put down as the
    // next new one, where an empty cell finds it.
    for (size_t i = 0; i < block.size(); ++i) {
      keys_[count] = block[i];
      for (size_t cell = cells[i];; cell = (cell + 1) & mask) {
        const uint32_t number = std::min(table[cell] - 1, count);
        if (keys_[number] != block[i]) continue;
        table[cell] = number + 1;
        numbers_[first + i] = number;
        count += static_cast<uint32_t>(number == count);
        break;
      }
    }
  }
  keys_.resize(count);
}

std::vector<float> DistinctKeys::LastRows(std::span<const float> rows, size_t floats) const {
  std::vector<float> merged(keys_.size() * floats);
  for (size_t i = 0; i < numbers_.size(); ++i) {
    std::copy_n(rows.data() + i * floats, floats, merged.data() + numbers_[i] * floats);
  }
  return merged;
}

std::vector<float> DistinctKeys::SummedRows(std::span<const float> rows, size_t floats) const {
  std::vector<float> merged;
  merged.reserve(keys_.size() * floats);
  for (size_t i = 0; i < numbers_.size(); ++i) {
    const float* const row = rows.data() + i * floats;
    if (numbers_[i] * floats == merged.size()) {
      merged.insert(merged.end(), row, row + floats);
      continue;
    }
    float* const sum = merged.data() + numbers_[i] * floats;
    for (size_t column = 0; column < floats; ++column) sum[column] += row[column];
  }
  return merged;
}

std::vector<Key> SelectKeys(std::span<const Key> keys, std::span<const size_t> positions) {
  std::vector<Key> selected(positions.size());
  for (size_t i = 0; i < positions.size(); ++i) selected[i] = keys[positions[i]];
  return selected;
}

}  // namespace hotrow
