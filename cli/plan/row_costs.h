// The bytes that one row takes in each place, with its share of what goes with it. Tests hold them
// against real runs.

#ifndef HOTROW_CLI_PLAN_ROW_COSTS_H_
#define HOTROW_CLI_PLAN_ROW_COSTS_H_

#include <algorithm>
#include <cmath>

#include "common/row_cache/layout.h"
#include "common/row_ops.h"

namespace hotrow::cli {

inline double PaddedBytes(size_t floats) { return std::ceil(static_cast<double>(floats) / 4) * 16; }

// In a RowCache, whose pages hold whole rows.
inline double HostRowBytes(size_t floats) {
  constexpr double kPageBytes = 256 * 1024;
  constexpr double kIndexBytes = 12;
  const auto slot_bytes =
      static_cast<double>(floats * sizeof(float) + sizeof(row_cache::SlotHeader));
  return kPageBytes / std::floor(kPageBytes / slot_bytes) + kIndexBytes;
}

// On a GPU. In host memory it is no more, unless the row is very wide.
inline double ServingRowBytes(const TableSpec& spec) { return PaddedBytes(ValueWords(spec)) + 30; }

inline double TrainingRowBytes(const TableSpec& spec) {
  const size_t floats = FullRowFloats(spec);
  return (floats < 4 ? 4.0 * static_cast<double>(floats) : PaddedBytes(floats)) + 32;
}

// Merged. A block ends at the end of a page, unless that would waste over a quarter of it.
inline double SsdRowBytes(const TableSpec& spec) {
  constexpr double kPageBytes = 4096;
  const double bytes = 4.0 * FullRowFloats(spec) + 20;
  for (double block = kPageBytes;; block += kPageBytes) {
    const double rows = std::floor(block / bytes);
    if (4 * (block - rows * bytes) <= block) return block / rows;
  }
}

// RocksDB's Bloom filter, and an index entry for each block.
inline double SsdIndexBytes(const TableSpec& spec) {
  return 1.25 + 25 * std::min(1.0, SsdRowBytes(spec) / 4096);
}

}  // namespace hotrow::cli

#endif  // HOTROW_CLI_PLAN_ROW_COSTS_H_
