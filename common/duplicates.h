#ifndef HOTROW_COMMON_DUPLICATES_H_
#define HOTROW_COMMON_DUPLICATES_H_

#include <cstdint>
#include <span>
#include <vector>

#include "hotrow/key.h"

namespace hotrow {

// The distinct keys of a batch of fewer than 2^32, in order of first appearance.
class DistinctKeys {
 public:
  explicit DistinctKeys(std::span<const Key> batch);

  std::span<const Key> keys() const { return keys_; }
  bool has_duplicates() const { return keys_.size() != numbers_.size(); }

  // Where the batch's key at `position` stands in keys().
  size_t NumberOf(size_t position) const { return numbers_[position]; }
  std::span<const uint32_t> numbers() const { return numbers_; }

  // From a row of `floats` per key of the batch, makes one per distinct key: the last of its rows,
  // or their sum in the batch's order.
  std::vector<float> LastRows(std::span<const float> rows, size_t floats) const;
  std::vector<float> SummedRows(std::span<const float> rows, size_t floats) const;

 private:
  std::vector<Key> keys_;
  std::vector<uint32_t> numbers_;
};

// The keys at `positions`.
std::vector<Key> SelectKeys(std::span<const Key> keys, std::span<const size_t> positions);

}  // namespace hotrow

#endif  // HOTROW_COMMON_DUPLICATES_H_
