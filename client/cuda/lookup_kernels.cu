#include "client/cuda/copy_rows.cuh"
#include "client/cuda/index.cuh"
#include "client/cuda/lookup_kernels.h"

namespace hotrow::gpu {
namespace {

struct ShapedProbe : ProbeArgs {
  CopyShape shape;
};

struct ShapedFill : FillArgs {
  CopyShape shape;
};

struct Hit {
  const float* row = nullptr;  // Null if there is none that is fresh enough.
  bool stored = false;
  bool stale = false;
};

__device__ __forceinline__ Hit UseRow(const ProbeArgs& args, uint64_t key) {
  const Found found = Find(args.cache, args.table, key);
  if (!found) return {};
  const RowAge age = args.floor.Judge(found.header.stamp(), key,
                                      [](const StampLimits* limits) { return Load(limits); });
  if (age == RowAge::kExpired) return {};
  if (found.header.uses() < kMaxUses) {
    found.header.WriteUses(args.cache, found.slot(), found.header.uses() + 1);
  }
  return {RowOf(args.cache, found.slot()), found.header.stored(), age == RowAge::kStale};
}

// The first position to have entered `key` in the set. The set is at most half full, so this ends.
__device__ __forceinline__ uint32_t ElectLeader(const ProbeArgs& args, uint64_t key,
                                                uint32_t position) {
  const uint32_t cell_count = 2 * args.count;
  auto cell = static_cast<uint32_t>(((HashKey(key) >> 32) * cell_count) >> 32);
  for (;; cell = cell + 1 == cell_count ? 0 : cell + 1) {
    uint64_t seen = LoadRelaxed(args.cells + cell);
    if (seen >> kPositionBits != args.pass) {
      const uint64_t stale = seen;
      seen = CompareSwapRelaxed(args.cells + cell, stale, args.pass << kPositionBits | position);
      if (seen == stale) return position;
    }
    const uint32_t other = static_cast<uint32_t>(seen) & ((1U << kPositionBits) - 1);
    if (Load(args.keys + other) == key) return other;
  }
}

// The whole warp must call it.
__device__ __forceinline__ void ListMisses(const ProbeArgs& args, bool missed, uint64_t key,
                                           uint32_t position) {
  if (!__any_sync(kWholeWarp, missed)) return;
  const uint32_t leader = missed ? ElectLeader(args, key, position) : 0;
  const uint32_t miss = AppendPosition(&args.counters->misses, missed);
  if (missed) Store(args.misses + miss, Miss{position, leader});

  const bool leads = missed && leader == position;
  const uint32_t rank = AppendPosition(&args.counters->distinct_misses, leads);
  if (leads) {
    Store(args.distinct_keys + rank, key);
    Store(args.rank_of_leader + position, rank);
  }
}

// The packed row that the key at `position` gives, if there is such a key and that is known yet.
// The whole warp must call it.
__device__ __forceinline__ const float* ProbeKey(const ProbeArgs& args, uint32_t position) {
  const bool has_key = position < args.count;
  const uint64_t key = has_key ? Load(args.keys + position) : 0;
  const Hit hit = has_key ? UseRow(args, key) : Hit{};
  ListMisses(args, has_key && hit.row == nullptr, key, position);
  AppendPosition(&args.counters->stale, hit.stale);
  if (!has_key) return nullptr;
  if (args.found != nullptr) Store(args.found + position, static_cast<uint8_t>(hit.stored));
  const bool gives_zeros = hit.row == nullptr ? args.zero_missed : args.zero_unknown && !hit.stored;
  return gives_zeros ? args.cache.zeros : hit.row;
}

template <typename Source>
HOTROW_KERNEL ProbeKernel(const ShapedProbe args) {
  const uint32_t position = RowOfThread(args.shape, args.count);
  CopyRows<Source>(args.shape, args.format, ProbeKey(args, position),
                   args.rows + uint64_t{position} * args.format.dim);
}

HOTROW_KERNEL LocateKernel(const ProbeArgs args) {
  const auto position = static_cast<uint32_t>(ThreadInGrid());
  const float* const row = ProbeKey(args, position);
  if (position < args.count) Store(args.sources + position, row);
}

template <typename Source>
HOTROW_KERNEL FillKernel(const ShapedFill args) {
  const float* from = nullptr;
  float* to = nullptr;
  if (const uint32_t i = RowOfThread(args.shape, args.miss_count); i < args.miss_count) {
    const Miss miss = Load(args.misses + i);
    const uint32_t rank = Load(args.rank_of_leader + miss.leader) - args.first_rank;
    if (rank < args.fetched_count) {
      const uint8_t found = args.fetched_found == nullptr ? 1 : Load(args.fetched_found + rank);
      if (args.found != nullptr) Store(args.found + miss.position, found);
      if (args.rows != nullptr) {
        from = args.zeros != nullptr && found == 0
                   ? args.zeros
                   : args.fetched + uint64_t{rank} * args.format.words;
        to = args.rows + uint64_t{miss.position} * args.format.dim;
      }
    }
  }
  CopyRows<Source>(args.shape, args.format, from, to);
}

const RowKernels<ShapedProbe> kProbeKernels = HOTROW_ROW_KERNELS(ProbeKernel);
const RowKernels<ShapedFill> kFillKernels = HOTROW_ROW_KERNELS(FillKernel);

}  // namespace

cudaError_t PreloadLookupKernels() {
  cudaError_t error = Preload(LocateKernel);
  if (error == cudaSuccess) error = kProbeKernels.Preload();
  return error == cudaSuccess ? kFillKernels.Preload() : error;
}

cudaError_t LaunchProbe(const ProbeArgs& args, cudaStream_t stream) {
  if (args.sources != nullptr) return Launch(LocateKernel, BlocksFor(args.count), stream, args);
  const CopyShape shape = ShapeFor(args.format.dim, args.count, args.rows);
  return Launch(kProbeKernels.For(args.format.dtype, shape.wide),
                BlocksFor(args.count, shape.rows_per_block), stream, ShapedProbe{args, shape});
}

cudaError_t LaunchFill(const FillArgs& args, cudaStream_t stream) {
  const CopyShape shape = ShapeFor(args.format.dim, args.miss_count, args.rows);
  return Launch(kFillKernels.For(args.format.dtype, shape.wide),
                BlocksFor(args.miss_count, shape.rows_per_block), stream, ShapedFill{args, shape});
}

}  // namespace hotrow::gpu
