#ifndef HOTROW_CLIENT_CUDA_TRAIN_FORWARD_KERNEL_H_
#define HOTROW_CLIENT_CUDA_TRAIN_FORWARD_KERNEL_H_

#include <cuda_runtime_api.h>

#include <cstdint>

#include "client/cuda/train/jobs.h"
#include "hotrow/dtype.h"

namespace hotrow::gpu::train {

// One part's result. A team takes a bag, or without pooling a few keys.
struct PartResult {
  uint64_t threads() const {
    return (offsets != nullptr ? bags : DivideUp(keys, kCopiesPerThread)) << team_bits;
  }

  uint64_t first_thread;
  float* result;
  const uint32_t* numbers;  // Of its keys.
  const int64_t* offsets;   // Null without pooling.
  const float* weights;     // May be null.
  uint32_t keys;
  uint32_t bags;
  uint32_t dim;
  uint32_t team_bits;
  Dtype dtype;
  bool mean;
};

cudaError_t PreloadForwardKernel();

// `rows` has an address for each number.
cudaError_t LaunchForward(const Jobs<PartResult>& jobs, float* const* rows, cudaStream_t stream);

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_FORWARD_KERNEL_H_
