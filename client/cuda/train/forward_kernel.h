#ifndef HOTROW_CLIENT_CUDA_TRAIN_FORWARD_KERNEL_H_
#define HOTROW_CLIENT_CUDA_TRAIN_FORWARD_KERNEL_H_

#include <cuda_runtime_api.h>

#include <cstdint>
#include <vector>

#include "client/cuda/train/parcel.h"
#include "hotrow/dtype.h"

namespace hotrow::gpu::train {

struct PartResult {
  void* result;
  const uint32_t* numbers;  // Of its keys.
  const int64_t* offsets;   // Null without pooling.
  const float* weights;     // May be null.
  uint32_t keys;
  uint32_t bags;
  uint32_t dim;
  uint32_t stride;  // Of the result's rows.
  Dtype dtype;
  Dtype result_dtype;
  bool mean;

  // PlanForward sets these.
  uint8_t team_bits;
  uint8_t turns;  // The result rows of a team.
};

struct ForwardArgs {
  float* const* rows;  // For each number.
  BlockMap blocks;
  BlockMap long_bag_blocks;
  Packed<PartResult> parts;
  bool has_halves;  // Whether any result is not fp32.
  Parcel parcel;
};

cudaError_t PreloadForwardKernel();

// Fills in all of `args` but the rows and the parcel.
void PlanForward(std::vector<PartResult>& parts, uint32_t multiprocessors, ParcelPacker& packer,
                 ForwardArgs& args);
cudaError_t LaunchForward(const ForwardArgs& args, cudaStream_t stream);

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_FORWARD_KERNEL_H_
