#include "client/cuda/copy_rows.cuh"
#include "client/cuda/index.cuh"
#include "client/cuda/job_list.cuh"
#include "client/cuda/lookup_kernels.h"
#include "client/cuda/pool_rows.cuh"

namespace hotrow::gpu {
namespace {

static_assert(sizeof(LookupArgs) <= 4096 && kMostBlockRows == kBlockThreads);

struct LookupBlock : BlockJob<LookupJob> {
  LookupMoment moment;
  RowMoves moves;
  BlockBags bags;
  bool has_stopped[kBlockThreads];  // By bag.
};

__device__ __forceinline__ uint64_t KeyAt(const LookupJob& job, uint32_t position) {
  return LoadInteger(job.keys, job.int32_keys, position);
}

// The first position to have entered `key` in the set. The set is at most half full, so this ends.
__device__ __forceinline__ uint32_t ElectLeader(const LookupArgs& args, const LookupBlock& block,
                                                uint64_t key, uint32_t position) {
  const LookupJob& job = block.job;
  const uint64_t pass = block.moment.pass;
  uint64_t* const cells = args.cells + 2 * uint64_t{job.key_at};
  const uint32_t cell_count = 2 * job.count;
  auto cell = static_cast<uint32_t>(((HashKey(key) >> 32) * cell_count) >> 32);
  for (;; cell = cell + 1 == cell_count ? 0 : cell + 1) {
    uint64_t seen = LoadRelaxed(cells + cell);
    if (seen >> kPositionBits != pass) {
      const uint64_t stale = seen;
      seen = CompareSwapRelaxed(cells + cell, stale, pass << kPositionBits | position);
      if (seen == stale) return position;
    }
    const uint32_t other = static_cast<uint32_t>(seen) & ((1U << kPositionBits) - 1);
    if (KeyAt(job, other) == key) return other;
  }
}

// The whole warp must call it.
__device__ __forceinline__ void ListMisses(const LookupArgs& args, const LookupBlock& block,
                                           bool missed, uint64_t key, uint32_t position) {
  const LookupJob& job = block.job;
  LookupCounters* const counters = args.counters + block.index;
  const MissArrays& lists = job.lists_for_host ? args.host_lists : args.device_lists;
  const uint32_t leader = missed ? ElectLeader(args, block, key, position) : 0;
  const bool leads = missed && leader == position;
  const uint32_t rank = AppendPosition(&counters->distinct_misses, leads);
  if (leads && rank < job.count) Store(args.distinct_keys + job.key_at + rank, key);
  const uint32_t miss = AppendPosition(&counters->misses, missed);
  if (!missed || args.masks || miss >= job.count) return;
  Store(lists.misses + job.key_at + miss, Miss{position, leader});
  if (leads) Store(lists.rank_of_leader + job.key_at + position, rank);
}

// The packed row that the key at `position` gives, if there is such a key and that is known yet.
// Sets `counted` if the key adds to a counter. The whole warp must call it.
__device__ __forceinline__ const float* ProbeKey(const LookupArgs& args, const LookupBlock& block,
                                                 uint32_t position, bool& counted) {
  const LookupJob& job = block.job;
  const bool has_key = position < job.count;
  const uint64_t key = has_key ? KeyAt(job, position) : 0;
  const StampFloor floor = {job.limits, job.highest_limit, block.moment.shards,
                            args.limits_by_shard};
  const Hit hit = has_key ? UseRow(args.cache, floor, job.table, job.format.words, key) : Hit{};
  const bool missed = has_key && hit.row == nullptr;
  if (__any_sync(kWholeWarp, missed || hit.stale)) {
    counted = true;
    ListMisses(args, block, missed, key, position);
    AppendPosition(&args.counters[block.index].stale, hit.stale);
  }
  if (!has_key) return nullptr;
  if (job.found != nullptr) Store(job.found + position, static_cast<uint8_t>(hit.stored));
  const bool gives_zeros = missed ? args.masks : args.zero_unknown && !hit.stored;
  return gives_zeros ? args.cache.zeros : hit.row;
}

// Notes that the block has probed its last key. The last block to do so reports to the host. The
// whole block must call it, after a barrier. Blocks that counted nothing need no fence.
__device__ __forceinline__ void Arrive(const LookupArgs& args, bool counted) {
  if (threadIdx.x >= kWarpThreads) return;
  uint32_t outcome = kStillProbing;
  if (threadIdx.x == 0) {
    // The low half counts blocks, and the high half those that counted.
    const uint64_t own = counted ? (uint64_t{1} << 32) + 1 : 1;
    if (counted) FenceGpu();
    const uint64_t all = AddRelaxed(args.arrivals, own) + own;
    if (static_cast<uint32_t>(all) == args.list.blocks) {
      outcome = all >> 32 == 0 ? kAllFresh : kCounted;
      StoreForHost(args.outcome, outcome);
      Store(args.arrivals, uint64_t{0});
      if (outcome == kCounted) FenceGpu();
    }
  }
  if (__shfl_sync(kWholeWarp, outcome, 0) != kCounted) return;
  __syncwarp();
  for (uint32_t i = threadIdx.x; i < args.list.count; i += kWarpThreads) {
    auto* const counters = reinterpret_cast<uint4*>(args.counters + i);
    Store(reinterpret_cast<uint4*>(args.reported + i), LoadRelaxed(counters));
    Store(counters, uint4{});
  }
}

__device__ __forceinline__ void LookUpRows(const LookupArgs& args, LookupBlock& block,
                                           Dtype written) {
  const LookupJob& job = block.job;
  const uint32_t position = RowOfThread(job.shape, block.block(), job.count);
  bool counted = false;
  const float* const row = ProbeKey(args, block, position, counted);
  block.moves.Set(row, ValueAt(written, job.result, uint64_t{position} * job.stride));
  Arrive(args, __syncthreads_or(counted) != 0);
  CopyRows(block.moves, job.shape, job.format, written);
}

// That of this thread's key in the job, or the job's count if it has none.
__device__ __forceinline__ uint32_t PositionInChunk(const LookupJob& job, const KeySpan& chunk) {
  const int64_t key = chunk.first + threadIdx.x;
  return key < chunk.end ? static_cast<uint32_t>(key - job.first_key) : job.count;
}

__device__ __forceinline__ float WeightAt(const LookupJob& job, uint32_t position) {
  return job.weights != nullptr && position < job.count ? Load(job.weights + position) : 1;
}

__device__ __forceinline__ float* GatheredAt(const LookupArgs& args, const LookupJob& job,
                                             uint32_t position) {
  return args.gathered + job.gathered_at + uint64_t{position} * job.format.words;
}

// Copies aside the rows of the threads that give one. The whole block must call it.
__device__ __forceinline__ void Gather(const LookupArgs& args, LookupBlock& block, const float* row,
                                       uint32_t position) {
  block.moves.Set(row, GatheredAt(args, block.job, position));
  __syncthreads();
  const uint32_t words = block.job.format.words;
  if (words % 4 == 0) {
    CopyPieces<PlainPiece<float4>>(block.moves, {words / 4, kBlockThreads, true}, {});
  } else {
    CopyPieces<PlainPiece<float>>(block.moves, {words, kBlockThreads, false}, {});
  }
}

// Pools the open bags. Unless one has wrong offsets they are all of the block's, and it arrives.
__device__ __forceinline__ void PoolOpenBags(const LookupArgs& args, LookupBlock& block,
                                             Dtype written, bool arrives) {
  const LookupJob& job = block.job;
  bool counted = false;
  for (KeySpan keys = block.bags.keys(job);; keys = keys.rest()) {
    const uint32_t position = PositionInChunk(job, keys.chunk());
    const bool has_key = position < job.count;
    const float weight = WeightAt(job, position);
    const float* const row = ProbeKey(args, block, position, counted);
    const uint32_t bag = block.bags.SetTerm(keys.chunk(), row, weight);
    if (has_key && row == nullptr) block.has_stopped[bag] = true;
    counted = __syncthreads_or(counted) != 0;
    if (arrives && keys.rest().empty()) Arrive(args, counted);

    if (!args.masks) {
      const bool is_deferred = has_key && block.has_stopped[bag];
      if (has_key) Store(args.deferred + job.key_at + position, static_cast<uint8_t>(is_deferred));
      if (is_deferred) block.bags.DropTerm();
      if (counted) Gather(args, block, is_deferred ? row : nullptr, position);
    }
    block.bags.AddTerms(args, job, written, keys.chunk());
    if (keys.rest().empty()) return;
    __syncthreads();
  }
}

// If any offsets are wrong the bags are taken one by one, so that the others are not harmed.
__device__ __forceinline__ void LookUpBags(const LookupArgs& args, LookupBlock& block,
                                           Dtype written) {
  const LookupJob& job = block.job;
  constexpr uint32_t kAll = UINT32_MAX;
  for (uint32_t only = kAll;; ++only) {
    BagSpan bags = BagSpan::OfBlock(job, block.block());
    if (only == bags.count) return Arrive(args, true);
    if (only != kAll) bags = {bags.first + only, 1};
    block.has_stopped[threadIdx.x] = false;
    if (block.bags.Open(args, job, block.index, written, bags)) {
      PoolOpenBags(args, block, written, only == kAll);
      if (only == kAll) return;
    } else if (only != kAll) {
      block.bags.Spoil(job, written);
      if (threadIdx.x == 0) AddRelaxed(&args.counters[block.index].bad_bags, 1);
    }
    __syncthreads();
  }
}

struct TileBlock : BlockJob<LookupJob> {
  LengthSums sums;
};

// It has the lookup's blocks, which are more than its tiles.
HOTROW_KERNEL SumLengthsKernel(const __grid_constant__ LookupArgs args) {
  auto& block = Shared<TileBlock>();
  block.Take(args.list);
  if (!block.job.are_lengths || uint64_t{block.block()} * kTileLengths >= block.job.bags) return;
  block.sums.SumTile(LengthsOf(args, block.job, block.index), block.block());
}

template <bool kHalves>
HOTROW_KERNEL LookupKernel(const __grid_constant__ LookupArgs args) {
  auto& block = Shared<LookupBlock>();
  if (threadIdx.x == kBlockThreads - 1) {
    block.moment = args.uploaded_moment != nullptr ? Load(args.uploaded_moment) : args.moment;
  }
  block.Take(args.list);
  const Dtype written = KnownDtype<kHalves>(block.job.result_dtype);
  block.job.offsets == nullptr ? LookUpRows(args, block, written)
                               : LookUpBags(args, block, written);
}

template <bool kHalves>
HOTROW_KERNEL DeferredKernel(const __grid_constant__ LookupArgs args) {
  auto& block = Shared<LookupBlock>();
  block.Take(args.list);
  const LookupJob& job = block.job;
  const Dtype written = KnownDtype<kHalves>(job.result_dtype);
  if (!block.bags.Open(args, job, block.index, written, BagSpan::OfBlock(job, block.block())))
    return;
  for (KeySpan keys = block.bags.keys(job); !keys.empty(); keys = keys.rest()) {
    const uint32_t position = PositionInChunk(job, keys.chunk());
    const bool is_deferred =
        position < job.count && Load(args.deferred + job.key_at + position) != 0;
    block.bags.SetTerm(keys.chunk(), is_deferred ? GatheredAt(args, job, position) : nullptr,
                       WeightAt(job, position));
    if (__syncthreads_or(is_deferred) == 0) continue;
    block.bags.AddTerms(args, job, written, keys.chunk());
    __syncthreads();
  }
}

}  // namespace

cudaError_t PreloadLookupKernels() {
  return Preload(SumLengthsKernel, LookupKernel<false>, LookupKernel<true>, DeferredKernel<false>,
                 DeferredKernel<true>);
}

cudaError_t LaunchLookup(const LookupArgs& args, cudaStream_t stream) {
  if (args.tile_sums != nullptr) {
    const cudaError_t error = Launch(SumLengthsKernel, args.list.blocks, stream, args);
    if (error != cudaSuccess) return error;
  }
  return Launch(args.has_halves ? LookupKernel<true> : LookupKernel<false>, args.list.blocks,
                stream, args);
}

cudaError_t LaunchDeferred(const LookupArgs& args, cudaStream_t stream) {
  return Launch(args.has_halves ? DeferredKernel<true> : DeferredKernel<false>, args.list.blocks,
                stream, args);
}

}  // namespace hotrow::gpu
