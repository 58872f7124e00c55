#include "client/cuda/copy_rows.cuh"
#include "client/cuda/fill_kernel.h"
#include "client/cuda/job_list.cuh"

namespace hotrow::gpu {
namespace {

struct FillBlock : BlockJob<FillJob> {
  RowMoves moves;
};

template <bool kHalves>
HOTROW_KERNEL FillKernel(const __grid_constant__ FillArgs args) {
  auto& block = Shared<FillBlock>();
  block.Take(args.list);
  const FillJob& job = block.job;
  const Dtype written = KnownDtype<kHalves>(job.rows_dtype);
  const float* from = nullptr;
  void* to = nullptr;
  if (const uint32_t i = RowOfThread(job.shape, block.block(), job.miss_count);
      i < job.miss_count) {
    const Miss miss = Load(job.lists.misses + i);
    const uint32_t rank = Load(job.lists.rank_of_leader + miss.leader) - job.first_rank;
    if (rank < job.fetched_count) {
      const uint8_t found = job.fetched_found == nullptr ? 1 : Load(job.fetched_found + rank);
      if (job.found != nullptr) Store(job.found + miss.position, found);
      if (job.rows != nullptr) {
        from = args.zeros != nullptr && found == 0
                   ? args.zeros
                   : job.fetched + uint64_t{rank} * job.format.words;
        to = ValueAt(written, job.rows, uint64_t{miss.position} * job.stride);
      }
    }
  }
  block.moves.Set(from, to);
  __syncthreads();
  CopyRows(block.moves, job.shape, job.format, written);
}

}  // namespace

cudaError_t PreloadFillKernel() { return Preload(FillKernel<false>, FillKernel<true>); }

cudaError_t LaunchFill(const FillArgs& args, cudaStream_t stream) {
  return Launch(args.has_halves ? FillKernel<true> : FillKernel<false>, args.list.blocks, stream,
                args);
}

}  // namespace hotrow::gpu
