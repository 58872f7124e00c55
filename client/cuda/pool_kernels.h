#ifndef HOTROW_CLIENT_CUDA_POOL_KERNELS_H_
#define HOTROW_CLIENT_CUDA_POOL_KERNELS_H_

#include <cuda_runtime_api.h>

#include <cstdint>

#include "client/cuda/layout.h"

namespace hotrow::gpu {

// The packed rows of one slice's keys.
struct BagRows {
  RowFormat format;
  uint32_t count;
  const float* const* sources;  // The address of each, or null where the key missed.
  float* gathered;              // Room for them all, one after another.
};

struct PoolArgs {
  BagRows rows;            // Without sources, the gathered rows are used.
  const uint32_t* unless;  // If this leads to a count above 0, nothing is done.
  int64_t first_key;       // Of the slice, in its part.
  int64_t part_keys;
  const int64_t* offsets;  // Those of the slice's bags, as the part has them.
  uint64_t offset_count;   // One more than the bags, unless the last ends with the part.
  uint64_t bags;
  bool starts_part;      // Whether the first bag is the part's.
  const float* weights;  // Null, or one for each key of the slice.
  bool mean;
  float* result;
  uint32_t* bad_bags;  // Counts the bags whose offsets are wrong. They give NaNs.
};

cudaError_t PreloadPoolKernels();

// Unpacks, weighs and adds the rows of each bag, in order, and writes nothing but the sums.
cudaError_t LaunchPool(const PoolArgs& args, cudaStream_t stream);

// If `*misses` is above 0, gathers the rows that have a source. Their slots are then free to be
// reused while the misses are fetched.
cudaError_t LaunchGatherHits(const BagRows& rows, const uint32_t* misses, cudaStream_t stream);

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_POOL_KERNELS_H_
