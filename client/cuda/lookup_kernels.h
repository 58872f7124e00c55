// The kernels that find a lookup's keys: one unpacks the hits and lists the misses, and one puts
// the fetched rows in the misses' places. For pooling, the first only notes where the hits are.

#ifndef HOTROW_CLIENT_CUDA_LOOKUP_KERNELS_H_
#define HOTROW_CLIENT_CUDA_LOOKUP_KERNELS_H_

#include <cuda_runtime_api.h>

#include <cstdint>

#include "client/cuda/layout.h"
#include "common/stamp_floor.h"

namespace hotrow::gpu {

// A key's position in a probe's batch fits in this many bits.
inline constexpr uint32_t kPositionBits = 20;

struct LookupCounters {
  uint32_t misses;
  uint32_t distinct_misses;
  uint32_t stale;
  uint32_t bad_bags;
};

struct alignas(8) Miss {
  uint32_t position;
  uint32_t leader;  // The one position that stands for all those with the same key.
};

struct ProbeArgs {
  CacheView cache;
  uint32_t table;
  RowFormat format;
  StampFloor floor;
  bool zero_unknown;  // Whether a row that the store does not have gives zeros,
  bool zero_missed;   // and whether a miss does. Else its place is left for the fill.
  const uint64_t* keys;
  uint32_t count;
  uint8_t* found;  // May be null.
  // One of the two: room for the unpacked rows, or for the address of each packed row or null.
  float* rows;
  const float** sources;

  // A hash set of 2 * count cells, each a pass number above a leader's position. Cells of earlier
  // passes count as empty, so the set is never cleared.
  uint64_t* cells;
  uint64_t pass;  // Above that of any cell.

  LookupCounters* counters;
  Miss* misses;
  uint64_t* distinct_keys;
  uint32_t* rank_of_leader;  // By position: where the key is in `distinct_keys`.
};

struct FillArgs {
  const Miss* misses;
  uint32_t miss_count;
  const uint32_t* rank_of_leader;
  // The rows of the distinct keys from `first_rank` on. Other misses are left alone.
  const float* fetched;
  const uint8_t* fetched_found;  // Needed only for `found` and `zeros`.
  uint32_t first_rank;
  uint32_t fetched_count;
  RowFormat format;
  const float* zeros;  // If not null, it stands for each row that was not found.
  uint8_t* found;      // Either of these may be null.
  float* rows;
};

cudaError_t PreloadLookupKernels();
cudaError_t LaunchProbe(const ProbeArgs& args, cudaStream_t stream);
cudaError_t LaunchFill(const FillArgs& args, cudaStream_t stream);

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_LOOKUP_KERNELS_H_
