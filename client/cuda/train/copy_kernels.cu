#include "client/cuda/train/copy_kernels.h"
#include "client/cuda/train/quads.cuh"

namespace hotrow::gpu::train {
namespace {

constexpr uint32_t kBackgroundBlocks = 128;

struct CopyArraysArgs {
  Jobs<ArrayCopy> jobs;
  FaultRecord* faults;
};

struct MoveRowsArgs {
  Jobs<RowMove> jobs;
  Direction direction;
  uint64_t grid_threads;
};

__device__ __forceinline__ Quad DividedByBags(const ArrayCopy& job, uint64_t at, uint32_t width,
                                              Quad quad) {
  auto bag = static_cast<uint32_t>(at / job.dim);
  auto column = static_cast<uint32_t>(at - uint64_t{bag} * job.dim);
  float divisor = 1;
#pragma unroll
  for (uint32_t i = 0; i < kQuad; ++i) {
    if (i >= width) continue;
    if (i == 0 || column == 0)
      divisor = BagKeys(job.offsets, job.bags, job.keys, bag).mean_divisor();
    quad.v[i] /= divisor;
    if (++column == job.dim) {
      column = 0;
      ++bag;
    }
  }
  return quad;
}

__device__ __forceinline__ Quad LoadConverted(const ArrayCopy& job, uint64_t at, uint32_t width) {
  const auto load = [&](uint64_t index, uint32_t count) {
    return LoadGivenQuad(job.dtype, ValueAt(job.dtype, job.from, index), count);
  };
  if (job.stride == job.dim) return load(at, width);
  const uint64_t row = at / job.dim;
  auto column = static_cast<uint32_t>(at - row * job.dim);
  uint64_t start = row * job.stride;
  if (column + width <= job.dim) return load(start + column, width);
  Quad quad;
#pragma unroll
  for (uint32_t i = 0; i < kQuad; ++i) {
    quad.v[i] = load(start + column, i < width ? 1 : 0).v[0];
    if (++column == job.dim) {
      column = 0;
      start += job.stride;
    }
  }
  return quad;
}

template <bool kConverts>
HOTROW_KERNEL CopyArraysKernel(const CopyArraysArgs args) {
  const uint64_t thread = ThreadInGrid();
  if (thread >= args.jobs.threads) return;
  const ArrayCopy job = Load(JobOf(args.jobs, thread));
  const uint64_t first = (thread - job.first_thread) * kQuad;
  const uint64_t stride = ((job.values - 1) / (kQuad * kCopiesPerThread) + 1) * kQuad;

  Quad quads[kCopiesPerThread];
#pragma unroll
  for (uint32_t i = 0; i < kCopiesPerThread; ++i) {
    const uint64_t at = first + i * stride;
    const uint32_t width = WidthAt(at, job.values);
    quads[i] = kConverts ? LoadConverted(job, at, width)
                         : LoadQuad(static_cast<const float*>(job.from) + at, width);
  }
  bool finite = true;
#pragma unroll
  for (uint32_t i = 0; i < kCopiesPerThread; ++i) {
    const uint64_t at = first + i * stride;
    const uint32_t width = WidthAt(at, job.values);
    finite &= IsFinite(quads[i], kQuad);
    if (job.offsets != nullptr) quads[i] = DividedByBags(job, at, width, quads[i]);
    if (job.to != nullptr) StoreQuad(job.to + at, width, quads[i]);
  }
  if (!finite && job.checked_table != 0) {
    StoreRelaxed(&args.faults->non_finite_table, job.checked_table);
  }
}

// Neighbouring threads take neighbouring pieces even if those are single words, as the packed side
// may be across the bus, where nothing merges partial accesses.
template <typename Piece>
__device__ __forceinline__ void MoveRows(const RowMove& job, const Team& team,
                                         Direction direction) {
  const Piece* from[kCopiesPerThread];
  Piece* to[kCopiesPerThread];
#pragma unroll
  for (uint32_t i = 0; i < kCopiesPerThread; ++i) {
    const uint64_t row = uint64_t{team.index} * kCopiesPerThread + i;
    from[i] = to[i] = nullptr;
    if (row >= job.count) continue;
    auto* const scattered = reinterpret_cast<Piece*>(Load(job.rows + row));
    Piece* const packed = reinterpret_cast<Piece*>(job.packed) + row * job.pieces;
    from[i] = direction == Direction::kGather ? scattered : packed;
    to[i] = direction == Direction::kGather ? packed : scattered;
  }
#pragma unroll 1
  for (uint32_t piece = team.lane; piece < job.pieces; piece += team.size) {
    Piece values[kCopiesPerThread] = {};
#pragma unroll
    for (uint32_t i = 0; i < kCopiesPerThread; ++i) {
      if (to[i] != nullptr) values[i] = Load(from[i] + piece);
    }
#pragma unroll
    for (uint32_t i = 0; i < kCopiesPerThread; ++i) {
      if (to[i] != nullptr) Store(to[i] + piece, values[i]);
    }
  }
}

HOTROW_KERNEL MoveRowsKernel(const MoveRowsArgs args) {
  for (uint64_t thread = ThreadInGrid(); thread < args.jobs.threads; thread += args.grid_threads) {
    const RowMove job = Load(JobOf(args.jobs, thread));
    const Team team(thread - job.first_thread, job.team_bits);
    if (job.wide) {
      MoveRows<float4>(job, team, args.direction);
    } else {
      MoveRows<float>(job, team, args.direction);
    }
  }
}

HOTROW_KERNEL AddSlicesKernel(const SliceSum args) {
  const uint64_t at = ThreadInGrid() * kQuad;
  const uint32_t width = WidthAt(at, args.floats);
  if (width == 0) return;
  Quad sum = LoadQuad(args.slices + at, width);
  for (uint32_t slice = 1; slice < args.count; ++slice) {
    const Quad next = LoadQuad(args.slices + slice * args.floats + at, width);
#pragma unroll
    for (uint32_t i = 0; i < kQuad; ++i) sum.v[i] += next.v[i];
  }
  StoreQuad(args.sum + at, width, Divided(sum, args.divisor));
}

struct MoveFaultsArgs {
  FaultRecord* from;
  FaultRecord* to;
};

HOTROW_KERNEL MoveFaultsKernel(const MoveFaultsArgs args) {
  if (threadIdx.x != 0) return;
  Store(args.to, Load(args.from));
  Store(args.from, FaultRecord{});
}

}  // namespace

cudaError_t PreloadCopyKernels() {
  return Preload(CopyArraysKernel<false>, CopyArraysKernel<true>, MoveRowsKernel, AddSlicesKernel,
                 MoveFaultsKernel);
}

cudaError_t LaunchCopyArrays(const Jobs<ArrayCopy>& jobs, bool converts, FaultRecord* faults,
                             cudaStream_t stream) {
  return Launch(converts ? CopyArraysKernel<true> : CopyArraysKernel<false>,
                BlocksFor(jobs.threads), stream, CopyArraysArgs{jobs, faults});
}

cudaError_t LaunchMoveRows(const Jobs<RowMove>& jobs, Direction direction, bool background,
                           cudaStream_t stream) {
  uint32_t blocks = BlocksFor(jobs.threads);
  if (background && blocks > kBackgroundBlocks) blocks = kBackgroundBlocks;
  return Launch(MoveRowsKernel, blocks, stream,
                MoveRowsArgs{jobs, direction, uint64_t{blocks} * kBlockThreads});
}

cudaError_t LaunchMoveFaults(FaultRecord* from, FaultRecord* to, cudaStream_t stream) {
  return Launch(MoveFaultsKernel, 1, stream, MoveFaultsArgs{from, to});
}

cudaError_t LaunchAddSlices(const SliceSum& args, cudaStream_t stream) {
  return Launch(AddSlicesKernel, BlocksFor(DivideUp(args.floats, kQuad)), stream, args);
}

}  // namespace hotrow::gpu::train
