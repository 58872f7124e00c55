#ifndef HOTROW_CLIENT_CUDA_TRAIN_NORM_KERNEL_H_
#define HOTROW_CLIENT_CUDA_TRAIN_NORM_KERNEL_H_

#include <cuda_runtime_api.h>

#include <cstdint>

#include "client/cuda/train/jobs.h"
#include "client/train/norm_math.h"

namespace hotrow::gpu::train {

// An array, of which each block takes a tile.
struct NormArray {
  uint64_t threads() const {
    return DivideUp(floats, internal::kNormTile) * (internal::kNormLanes / kQuad);
  }

  uint64_t first_thread;
  const float* values;
  uint64_t floats;
};

struct NormArgs {
  Jobs<NormArray> arrays;
  internal::Norm norm;
  double* by_tile;
};

cudaError_t PreloadNormKernel();
cudaError_t LaunchNorm(const NormArgs& args, cudaStream_t stream);

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_NORM_KERNEL_H_
