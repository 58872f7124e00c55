#ifndef HOTROW_COMMON_PREFETCH_H_
#define HOTROW_COMMON_PREFETCH_H_

#include <algorithm>
#include <cstddef>

namespace hotrow {

// Starts to load a row of `floats`, or the first KiB of a longer one. It need not be aligned.
inline __attribute__((always_inline)) void PrefetchRow(const float* row, size_t floats) {
  constexpr size_t kLineFloats = 16;
  constexpr size_t kMostFloats = 16 * kLineFloats;
  floats = std::min(floats, kMostFloats);
  for (size_t i = 0; i < floats; i += kLineFloats) __builtin_prefetch(row + i);
  __builtin_prefetch(row + floats - 1);
}

}  // namespace hotrow

#endif  // HOTROW_COMMON_PREFETCH_H_
