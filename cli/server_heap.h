// Settings of glibc's allocator that the server's memory budget counts on.

#ifndef HOTROW_CLI_SERVER_HEAP_H_
#define HOTROW_CLI_SERVER_HEAP_H_

#include <malloc.h>

#include <algorithm>
#include <cstdint>

#include "common/resident_memory.h"
#include "hotrow/size.h"

namespace hotrow::cli {

// Lets all connection threads reuse freed buffers, which would otherwise stay in an arena for each.
// Call it before any other thread starts.
inline void ShareHeapBetweenThreads() { mallopt(M_ARENA_MAX, 2); }

// Request buffers are kept for the next call rather than mapped anew, as far as the budget affords
// it. The free top of the second arena goes back by this threshold alone: malloc_trim skips it.
inline void FitHeapToBudget(uint64_t budget_bytes) {
  const auto kept = static_cast<int>(std::clamp(budget_bytes / 32, kMiB, 16 * kMiB));
  mallopt(M_TRIM_THRESHOLD, kept);
  mallopt(M_MMAP_THRESHOLD, kept / 2);
}

// The allocator keeps the holes between buffers of many sizes and lifetimes, which replication and
// copies leave by the tens of megabytes. Giving them back costs page faults when they are used
// again, so it is done only once the process nears the size that it is allowed.
inline void TrimHeapNearLimit(uint64_t budget_bytes) {
  if (ResidentBytes() > budget_bytes + budget_bytes / 20 + 32 * kMiB) malloc_trim(0);
}

}  // namespace hotrow::cli

#endif  // HOTROW_CLI_SERVER_HEAP_H_
