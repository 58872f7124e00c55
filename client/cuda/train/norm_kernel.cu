#include "client/cuda/train/norm_kernel.h"
#include "client/cuda/train/quads.cuh"

namespace hotrow::gpu::train {
namespace {

static_assert(internal::kNormLanes == kBlockThreads * kQuad);

struct NormShared {
  double by_thread[kBlockThreads];
};

HOTROW_KERNEL NormKernel(const NormArgs args) {
  const NormArray array = Load(JobOf(args.arrays, ThreadInGrid()));
  const uint64_t tile = (ThreadInGrid() - array.first_thread) / kBlockThreads;
  const uint64_t first = tile * internal::kNormTile + threadIdx.x * kQuad;
  double lanes[kQuad] = {};
#pragma unroll 1
  for (uint32_t done = 0; done < internal::kNormTile && first + done < array.floats;
       done += kCopiesPerThread * internal::kNormLanes) {
    Quad quads[kCopiesPerThread];
#pragma unroll
    for (uint32_t i = 0; i < kCopiesPerThread; ++i) {
      const uint64_t at = first + done + i * internal::kNormLanes;
      quads[i] = LoadQuad(array.values + at, WidthAt(at, array.floats));
    }
#pragma unroll
    for (const Quad& quad : quads) {
#pragma unroll
      for (uint32_t i = 0; i < kQuad; ++i) {
        lanes[i] = JoinTerms(args.norm, lanes[i], NormTerm(args.norm, quad.v[i]));
      }
    }
  }
  auto& shared = Shared<NormShared>();
  shared.by_thread[threadIdx.x] = JoinFour(args.norm, lanes);
  __syncthreads();
  if (threadIdx.x != 0) return;
  double total = 0;
#pragma unroll 8
  for (const double own : shared.by_thread) total = JoinTerms(args.norm, total, own);
  Store(args.by_tile + blockIdx.x, total);
}

}  // namespace

cudaError_t PreloadNormKernel() { return Preload(NormKernel); }

cudaError_t LaunchNorm(const NormArgs& args, cudaStream_t stream) {
  return Launch(NormKernel, BlocksFor(args.arrays.threads), stream, args);
}

}  // namespace hotrow::gpu::train
