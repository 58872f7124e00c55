#ifndef HOTROW_CLIENT_CUDA_TRAIN_COPY_KERNELS_H_
#define HOTROW_CLIENT_CUDA_TRAIN_COPY_KERNELS_H_

#include <cuda_runtime_api.h>

#include <cstdint>

#include "client/cuda/train/jobs.h"
#include "hotrow/dtype.h"

namespace hotrow::gpu::train {

// Rows of `dim` values, which become floats end to end.
struct ArrayCopy {
  uint64_t threads() const { return DivideUp(values, kQuad * kCopiesPerThread); }

  uint64_t first_thread;
  const void* from;
  float* to;  // Null: it is only checked.
  uint64_t values;
  uint32_t checked_table;  // Plus one, for the fault that a NaN or an infinity makes. 0: no check.
  uint32_t dim;
  uint32_t stride;  // Of `from`.
  Dtype dtype;

  // If there are offsets, each row is divided by the size of its bag.
  const int64_t* offsets;
  uint32_t bags;
  uint32_t keys;
};

// Rows at scattered addresses, and the same side by side.
struct RowMove {
  uint64_t threads() const { return DivideUp(count, kCopiesPerThread) << team_bits; }

  uint64_t first_thread;
  float* const* rows;
  float* packed;
  uint64_t count;
  uint32_t pieces;  // Of a row: float4 if `wide`, and else float.
  uint32_t team_bits;
  bool wide;
};

enum class Direction : uint8_t { kGather, kScatter };

struct SliceSum {
  const float* slices;
  uint32_t count;
  uint64_t floats;
  float divisor;
  float* sum;
};

cudaError_t PreloadCopyKernels();
// Unless it `converts`, all sources are fp32 and have no gaps.
cudaError_t LaunchCopyArrays(const Jobs<ArrayCopy>& jobs, bool converts, FaultRecord* faults,
                             cudaStream_t stream);
// In the `background` it takes only a few multiprocessors, which is enough to fill the host's bus.
cudaError_t LaunchMoveRows(const Jobs<RowMove>& jobs, Direction direction, bool background,
                           cudaStream_t stream);
// Leaves `from` clear.
cudaError_t LaunchMoveFaults(FaultRecord* from, FaultRecord* to, cudaStream_t stream);
cudaError_t LaunchAddSlices(const SliceSum& args, cudaStream_t stream);

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_COPY_KERNELS_H_
