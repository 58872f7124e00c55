#include "client/cuda/train/forward_kernel.h"
#include "client/cuda/train/quads.cuh"

namespace hotrow::gpu::train {
namespace {

struct ForwardArgs {
  Jobs<PartResult> jobs;
  float* const* rows;
};

__device__ __forceinline__ void UnpackRows(const PartResult& job, const Team& team,
                                           float* const* rows) {
  const uint32_t first = team.index * kCopiesPerThread;
  const float* sources[kCopiesPerThread];
#pragma unroll
  for (uint32_t i = 0; i < kCopiesPerThread; ++i) {
    sources[i] = Load(rows + Load(job.numbers + Least(first + i, job.keys - 1)));
  }
#pragma unroll 1
  for (uint32_t column = team.lane * kQuad; column < job.dim; column += team.size * kQuad) {
    const uint32_t width = WidthAt(column, job.dim);
    const float* from[kCopiesPerThread];
#pragma unroll
    for (uint32_t i = 0; i < kCopiesPerThread; ++i)
      from[i] = sources[i] + WordsOf(job.dtype, column);
    Quad words[kCopiesPerThread];
    LoadQuads(from, job.keys - first, WordsOf(job.dtype, width), words);
#pragma unroll
    for (uint32_t i = 0; i < kCopiesPerThread; ++i) {
      if (first + i >= job.keys) continue;
      StoreQuad(job.result + uint64_t{first + i} * job.dim + column, width,
                Unpacked(job.dtype, words[i]));
    }
  }
}

__device__ __forceinline__ void PoolBag(const PartResult& job, const Team& team,
                                        float* const* rows) {
  const BagKeys bag(job.offsets, job.bags, job.keys, team.index);
#pragma unroll 1
  for (uint32_t column = team.lane * kQuad; column < job.dim; column += team.size * kQuad) {
    const uint32_t width = WidthAt(column, job.dim);
    const Quad sum = AddUp<4>(bag.begin, bag.end, job.dtype, column, width, [&](uint32_t key) {
      return Addend{Load(rows + Load(job.numbers + key)),
                    job.weights != nullptr ? Load(job.weights + key) : 1};
    });
    StoreQuad(job.result + uint64_t{team.index} * job.dim + column, width,
              Divided(sum, job.mean ? bag.mean_divisor() : 1));
  }
}

HOTROW_KERNEL ForwardKernel(const ForwardArgs args) {
  const uint64_t thread = ThreadInGrid();
  if (thread >= args.jobs.threads) return;
  const PartResult job = Load(JobOf(args.jobs, thread));
  const Team team(thread - job.first_thread, job.team_bits);
  if (job.offsets != nullptr) {
    PoolBag(job, team, args.rows);
  } else {
    UnpackRows(job, team, args.rows);
  }
}

}  // namespace

cudaError_t PreloadForwardKernel() { return Preload(ForwardKernel); }

cudaError_t LaunchForward(const Jobs<PartResult>& jobs, float* const* rows, cudaStream_t stream) {
  return Launch(ForwardKernel, BlocksFor(jobs.threads), stream, ForwardArgs{jobs, rows});
}

}  // namespace hotrow::gpu::train
