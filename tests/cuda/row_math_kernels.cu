#include "client/cuda/kernel_support.cuh"
#include "tests/cuda/row_math_kernels.h"

namespace hotrow::test {
namespace {

namespace rm = row_math;
using gpu::kWarpThreads;
using gpu::kWholeWarp;
using gpu::Load;
using gpu::Store;

static_assert(rm::kSumLanes == kWarpThreads);

HOTROW_KERNEL InitKernel(const InitArgs args) {
  const uint64_t row = gpu::ThreadInGrid() / kWarpThreads;
  if (row >= args.count) return;
  const uint64_t seed = rm::RowSeed(args.seed, Load(args.keys + row));
  for (uint32_t i = threadIdx.x % kWarpThreads; i < args.dim; i += kWarpThreads) {
    const uint64_t bits = rm::RandomBits(seed, i);
    Store(args.values + row * args.dim + i,
          args.scale * (args.normal ? rm::Normal(bits) : rm::Uniform(bits)));
  }
}

// The step size of the rules that have one for the whole row, which also keep one float for it.
__device__ __forceinline__ float RowRate(const StepArgs& args, const float* gradients, float* row) {
  const uint32_t lane = threadIdx.x % kWarpThreads;
  float squares = 0;
  for (uint32_t i = lane; i < args.dim; i += kWarpThreads) {
    const float gradient = rm::Decayed(args.constants, Load(gradients + i), Load(row + i));
    squares += gradient * gradient;
  }
  for (uint32_t half = kWarpThreads / 2; half > 0; half /= 2) {
    squares += __shfl_sync(kWholeWarp, squares, lane + half);
  }
  float rate = 0;
  if (lane == 0) {
    float last = Load(row + args.row_floats - 1);
    rate = args.rule == StepArgs::kAdam
               ? rm::AdamRate(args.constants, last)
               : rm::RowwiseAdagradRate(args.constants, squares, args.dim, last);
    Store(row + args.row_floats - 1, last);
  }
  return __shfl_sync(kWholeWarp, rate, 0);
}

HOTROW_KERNEL StepKernel(const StepArgs args) {
  const uint64_t number = gpu::ThreadInGrid() / kWarpThreads;
  if (number >= args.count) return;
  const rm::StepConstants& c = args.constants;
  const uint32_t dim = args.dim;
  const float* const gradients = args.gradients + number * dim;
  float* const row = args.rows + number * args.row_floats;
  const bool has_second = args.rule == StepArgs::kAdam || args.rule == StepArgs::kFtrl;
  const bool has_first = has_second || args.rule == StepArgs::kAdagrad;
  const bool has_rate = args.rule == StepArgs::kAdam || args.rule == StepArgs::kRowwiseAdagrad;
  const float rate = has_rate ? RowRate(args, gradients, row) : 0;

  for (uint32_t i = threadIdx.x % kWarpThreads; i < dim; i += kWarpThreads) {
    float weight = Load(row + i);
    float first = has_first ? Load(row + dim + i) : 0;
    float second = has_second ? Load(row + 2 * dim + i) : 0;
    const float gradient = rm::Decayed(c, Load(gradients + i), weight);
    switch (args.rule) {
      case StepArgs::kSgd:
        rm::SgdStep(c, gradient, weight);
        break;
      case StepArgs::kAdagrad:
        rm::AdagradStep(c, gradient, weight, first);
        break;
      case StepArgs::kRowwiseAdagrad:
        weight -= rate * gradient;
        break;
      case StepArgs::kAdam:
        rm::AdamStep(c, rate, gradient, weight, first, second);
        break;
      case StepArgs::kFtrl:
        rm::FtrlStep(c, gradient, weight, first, second);
        break;
    }
    Store(row + i, weight);
    if (has_first) Store(row + dim + i, first);
    if (has_second) Store(row + 2 * dim + i, second);
  }
}

template <typename Args>
cudaError_t LaunchWarps(void (*kernel)(Args), const Args& args, cudaStream_t stream) {
  if (const cudaError_t error = gpu::Preload(kernel); error != cudaSuccess) return error;
  return gpu::Launch(kernel, gpu::BlocksFor(args.count * kWarpThreads), stream, args);
}

}  // namespace

cudaError_t LaunchInit(const InitArgs& args, cudaStream_t stream) {
  return LaunchWarps(InitKernel, args, stream);
}

cudaError_t LaunchStep(const StepArgs& args, cudaStream_t stream) {
  return LaunchWarps(StepKernel, args, stream);
}

}  // namespace hotrow::test
