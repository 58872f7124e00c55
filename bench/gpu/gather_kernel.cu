#include "bench/gpu/gather_kernel.h"
#include "client/cuda/kernel_support.cuh"

namespace hotrow::bench {
namespace {

// With fewer loads in flight, the baseline would fall short of the memory's bandwidth.
constexpr uint32_t kPiecesPerThread = 4;
constexpr uint32_t kPiecesPerBlock = kPiecesPerThread * gpu::kBlockThreads;

HOTROW_KERNEL GatherKernel(const GatherArgs args) {
  const auto* const table = reinterpret_cast<const float4*>(args.table);
  const uint32_t per_row = args.dim / 4;
  const uint32_t pieces = args.count * per_row;
  const uint32_t first = blockIdx.x * kPiecesPerBlock + threadIdx.x;
  float4 values[kPiecesPerThread] = {};
#pragma unroll
  for (uint32_t i = 0; i < kPiecesPerThread; ++i) {
    const uint32_t piece = first + i * gpu::kBlockThreads;
    if (piece >= pieces) continue;
    const uint64_t position = gpu::Load(args.positions + piece / per_row);
    values[i] = gpu::Load(table + position * per_row + piece % per_row);
  }
#pragma unroll
  for (uint32_t i = 0; i < kPiecesPerThread; ++i) {
    const uint32_t piece = first + i * gpu::kBlockThreads;
    if (piece < pieces) gpu::Store(reinterpret_cast<float4*>(args.rows) + piece, values[i]);
  }
}

}  // namespace

cudaError_t LaunchGather(const GatherArgs& args, cudaStream_t stream) {
  static const cudaError_t kLoaded = gpu::Preload(GatherKernel);
  if (kLoaded != cudaSuccess) return kLoaded;
  return gpu::Launch(GatherKernel, gpu::BlocksFor(args.count * (args.dim / 4), kPiecesPerBlock),
                     stream, args);
}

}  // namespace hotrow::bench
