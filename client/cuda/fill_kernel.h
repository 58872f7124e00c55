// The kernel that puts fetched rows in the places of a lookup's misses, for all its tables.

#ifndef HOTROW_CLIENT_CUDA_FILL_KERNEL_H_
#define HOTROW_CLIENT_CUDA_FILL_KERNEL_H_

#include <cuda_runtime_api.h>

#include <cstdint>

#include "client/cuda/lookup_kernels.h"

namespace hotrow::gpu {

struct alignas(16) FillJob {
  uint32_t blocks() const { return (miss_count + shape.rows_per_block - 1) / shape.rows_per_block; }

  MissArrays lists;
  // The rows of the distinct keys from `first_rank` on. Other misses are left alone.
  const float* fetched;
  const uint8_t* fetched_found;  // Needed only for `found` and `zeros`.
  uint8_t* found;                // Either of these may be null.
  void* rows;
  uint32_t stride;
  uint32_t miss_count;
  uint32_t first_rank;
  uint32_t fetched_count;
  RowFormat format;
  CopyShape shape;
  Dtype rows_dtype;
};

struct FillArgs {
  const float* zeros;  // If not null, it stands for each row that was not found.
  bool has_halves;     // Whether any job's rows are not fp32.
  JobList<FillJob> list;
};

cudaError_t PreloadFillKernel();
cudaError_t LaunchFill(const FillArgs& args, cudaStream_t stream);

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_FILL_KERNEL_H_
