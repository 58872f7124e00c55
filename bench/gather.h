// The limits of a lookup in memory: loops that copy rows whose places they know.

#ifndef HOTROW_BENCH_GATHER_H_
#define HOTROW_BENCH_GATHER_H_

#include <cstdint>
#include <span>

#include "hotrow/key.h"

namespace hotrow::bench {

// Memory, all zeros, that a gather reads for each key as a lookup would. Either may be empty.
struct Detour {
  std::span<const uint32_t> index;  // A word of it, chosen by the key, leads to the row.
  std::span<const Key> keys;        // Two words for each row, one of which is read beside it.
};

// Copies the keys' rows, of dim 16, 64 or 128, out of an array that has each at its number. It has
// the lookup's instruction set and its way of prefetching.
void GatherRows(const float* stored, uint32_t dim, std::span<const Key> keys, std::span<float> out,
                const Detour& detour = {});

}  // namespace hotrow::bench

#endif  // HOTROW_BENCH_GATHER_H_
