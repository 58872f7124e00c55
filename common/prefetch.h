#ifndef HOTROW_COMMON_PREFETCH_H_
#define HOTROW_COMMON_PREFETCH_H_

#include <algorithm>
#include <cstddef>

namespace hotrow {

// Starts to load a cache line. GCC drops calls of a function that does nothing but
// __builtin_prefetch, unless it has inlined them first; the empty statement keeps them.
inline __attribute__((always_inline)) void PrefetchLine(const void* address) {
  __builtin_prefetch(address);
  asm volatile("");
}

// Starts to load a row of `floats`, or the first KiB of a longer one. It need not be aligned.
inline __attribute__((always_inline)) void PrefetchRow(const float* row, size_t floats) {
  constexpr size_t kLineFloats = 16;
  constexpr size_t kMostFloats = 16 * kLineFloats;
  floats = std::min(floats, kMostFloats);
  for (size_t i = 0; i < floats; i += kLineFloats) PrefetchLine(row + i);
  PrefetchLine(row + floats - 1);
}

// Calls visit(i) for each i below `count` in order, and prefetch(i) well before it. The prefetches
// come in bursts: spread among the visits' instructions, too few of them are in the processor at
// once to keep the memory busy.
template <typename Prefetch, typename Visit>
inline __attribute__((always_inline)) void PrefetchInBursts(size_t count, const Prefetch& prefetch,
                                                            const Visit& visit) {
  constexpr size_t kAhead = 48;
  constexpr size_t kBurst = 16;
  size_t prefetched = 0;
  for (size_t visited = 0; visited < count;) {
    const size_t end = std::min(count, visited + kBurst);
    const size_t horizon = std::min(count, end + kAhead);
    for (; prefetched < horizon; ++prefetched) prefetch(prefetched);
    for (; visited < end; ++visited) visit(visited);
  }
}

}  // namespace hotrow

#endif  // HOTROW_COMMON_PREFETCH_H_
