#include <cmath>

#include "client/cache/bags.h"
#include "client/cuda/copy_rows.cuh"
#include "client/cuda/pool_kernels.h"

namespace hotrow::gpu {
namespace {

struct GatherHitsArgs {
  BagRows rows;
  const uint32_t* misses;
  CopyShape shape;
};

// Applies `f` to each value of `a` and its counterpart in `b`.
template <typename F>
__device__ __forceinline__ float Zip(float a, float b, F f) {
  return f(a, b);
}

template <typename F>
__device__ __forceinline__ float4 Zip(float4 a, float4 b, F f) {
  return {f(a.x, b.x), f(a.y, b.y), f(a.z, b.z), f(a.w, b.w)};
}

template <typename Source, typename Piece>
__device__ __forceinline__ Piece AddRows(const PoolArgs& args, uint32_t from, uint32_t to,
                                         uint32_t piece, Piece sum) {
  constexpr uint32_t kLoadsInFlight = 4;
  const BagRows& rows = args.rows;
  for (uint32_t first = from; first < to; first += kLoadsInFlight) {
    const float* addresses[kLoadsInFlight] = {};
    float weights[kLoadsInFlight] = {};
    Source values[kLoadsInFlight];
#pragma unroll
    for (uint32_t i = 0; i < kLoadsInFlight; ++i) {
      const uint32_t key = first + i;
      if (key >= to) continue;
      addresses[i] = rows.sources != nullptr ? Load(rows.sources + key)
                                             : rows.gathered + uint64_t{key} * rows.format.words;
      weights[i] = args.weights != nullptr ? Load(args.weights + key) : 1;
    }
#pragma unroll
    for (uint32_t i = 0; i < kLoadsInFlight; ++i) {
      if (first + i < to) values[i].Read(rows.format, addresses[i], piece);
    }
#pragma unroll
    for (uint32_t i = 0; i < kLoadsInFlight; ++i) {
      const auto add = [weight = weights[i]](float total, float value) {
        return total + weight * value;
      };
      if (first + i < to) sum = Zip(sum, values[i].Unpack(rows.format), add);
    }
  }
  return sum;
}

// A thread for each piece of each bag, so that neighbouring threads read neighbouring bytes.
template <typename Source>
HOTROW_KERNEL PoolKernel(const PoolArgs args) {
  using Piece = typename Source::Piece;
  const uint32_t pieces = args.rows.format.dim * sizeof(float) / sizeof(Piece);
  const uint64_t bag = ThreadInGrid() / pieces;
  const auto piece = static_cast<uint32_t>(ThreadInGrid() % pieces);
  if (bag >= args.bags) return;
  Piece* const result = reinterpret_cast<Piece*>(args.result) + ThreadInGrid();

  const int64_t begin = Load(args.offsets + bag);
  const int64_t end = bag + 1 < args.offset_count ? Load(args.offsets + bag + 1) : args.part_keys;
  if (begin < 0 || begin > end || end > args.part_keys ||
      (args.starts_part && bag == 0 && begin != 0)) {
    if (piece == 0) AddRelaxed(args.bad_bags, 1);
    Store(result, Zip(Piece{}, Piece{}, [](float, float) { return NAN; }));
    return;
  }
  const internal::BagWork work(begin, end, args.first_key, args.first_key + args.rows.count);
  if (!work.writes || (args.unless != nullptr && Load(args.unless) != 0)) return;
  Piece sum = work.resumes ? Load(result) : Piece{};
  if (work.from < work.to)
    sum = AddRows<Source>(args, static_cast<uint32_t>(work.from), static_cast<uint32_t>(work.to),
                          piece, sum);
  if (args.mean)
    sum = Zip(sum, sum,
              [divisor = work.mean_divisor](float total, float) { return total / divisor; });
  Store(result, sum);
}

template <typename Piece>
HOTROW_KERNEL GatherHitsKernel(const GatherHitsArgs args) {
  if (Load(args.misses) == 0) return;
  const BagRows& rows = args.rows;
  const uint32_t i = RowOfThread(args.shape, rows.count);
  CopyRows<PlainPiece<Piece>>(args.shape, rows.format,
                              i < rows.count ? Load(rows.sources + i) : nullptr,
                              rows.gathered + uint64_t{i} * rows.format.words);
}

const RowKernels<PoolArgs> kPoolKernels = HOTROW_ROW_KERNELS(PoolKernel);

}  // namespace

cudaError_t PreloadPoolKernels() {
  const cudaError_t error = Preload(GatherHitsKernel<float4>, GatherHitsKernel<float>);
  return error == cudaSuccess ? kPoolKernels.Preload() : error;
}

cudaError_t LaunchPool(const PoolArgs& args, cudaStream_t stream) {
  const RowFormat& format = args.rows.format;
  const bool wide = IsWide(format.dim, args.result);
  return Launch(kPoolKernels.For(format.dtype, wide),
                BlocksFor(args.bags * (wide ? format.dim / 4 : format.dim)), stream, args);
}

cudaError_t LaunchGatherHits(const BagRows& rows, const uint32_t* misses, cudaStream_t stream) {
  const CopyShape shape = ShapeFor(rows.format.words, rows.count, rows.gathered);
  return Launch(shape.wide ? GatherHitsKernel<float4> : GatherHitsKernel<float>,
                BlocksFor(rows.count, shape.rows_per_block), stream,
                GatherHitsArgs{rows, misses, shape});
}

}  // namespace hotrow::gpu
