#ifndef HOTROW_CLIENT_CACHE_BAGS_H_
#define HOTROW_CLIENT_CACHE_BAGS_H_

#include <cstdint>

#include "common/key_hash.h"

namespace hotrow::internal {

// What one slice of a pooled lookup does for one bag. A bag may span slices: each goes on from the
// sum that the one before left in the result, so the bits do not depend on where slices end.
// Compiled for the CPU and the GPU.
struct BagWork {
  // The bag has keys [begin, end) of its part, and the slice keys [first, last).
  HOTROW_HOST_DEVICE BagWork(int64_t begin, int64_t end, int64_t first, int64_t last)
      : from((begin > first ? begin : first) - first),
        to((end < last ? end : last) - first),
        writes(begin == end ? first <= begin && begin <= last : from < to),
        resumes(begin < first),
        mean_divisor(begin < end && end <= last ? static_cast<float>(end - begin) : 1) {}

  int64_t from;  // The keys to add, counted from the slice's first.
  int64_t to;
  bool writes;
  bool resumes;
  float mean_divisor;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CACHE_BAGS_H_
