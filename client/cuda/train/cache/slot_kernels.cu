#include <algorithm>

#include "client/cuda/train/cache/records.cuh"
#include "client/cuda/train/cache/slot_kernels.h"
#include "client/cuda/train/quads.cuh"

// Enough to fill the host's bus one way, and few enough to leave the GPU to the steps.
#ifndef HOTROW_MOVE_BLOCKS
#define HOTROW_MOVE_BLOCKS 32
#endif

namespace hotrow::gpu::train {
namespace {

constexpr uint32_t kMovesInFlight = 4;

struct ShapedMoves : Moves {
  uint32_t team_bits;
  uint64_t threads;
  uint64_t grid_threads;
};

__device__ __forceinline__ uint32_t OtherTier(uint32_t tier) { return kHostTier - tier; }

HOTROW_KERNEL PlanMovesKernel(const PlanMoves args) {
  const Moves& moves = args.moves;
  const auto i = static_cast<uint32_t>(ThreadInGrid());
  const RowId id = Load(args.ids + Least(i, moves.count - 1));
  RowState state = RowState::Of(args.index, id);
  const uint32_t size = SizeOf(moves.slots, state.table);
  const uint32_t to = Pool(moves.slots, moves.tier, size).Take(i < moves.count);
  if (i >= moves.count) return;
  uint32_t* const slot = &args.index.records[id].slot;
  const uint32_t from = Load(slot);
  Store(slot, to | (from & kDirty));
  state.tier = moves.tier;
  state.Write(args.index, id);
  Store(moves.list + i, Move{size, from & ~kDirty, to});
}

template <typename Piece>
HOTROW_LARGE_KERNEL(4)
CopyMovesKernel(const ShapedMoves args) {
  for (uint64_t thread = ThreadInGrid(); thread < args.threads; thread += args.grid_threads) {
    const Team team(thread, args.team_bits);
    const Piece* from[kMovesInFlight];
    Piece* to[kMovesInFlight];
    uint32_t pieces[kMovesInFlight];
    uint32_t most = 0;
#pragma unroll
    for (uint32_t i = 0; i < kMovesInFlight; ++i) {
      const uint32_t at = team.index * kMovesInFlight + i;
      const Move move = Load(args.list + Least(at, args.count - 1));
      const Pool target(args.slots, args.tier, move.size);
      from[i] = reinterpret_cast<const Piece*>(
          Pool(args.slots, OtherTier(args.tier), move.size).Row(move.from));
      to[i] = reinterpret_cast<Piece*>(target.Row(move.to));
      pieces[i] = at < args.count ? target.stride() * sizeof(float) / sizeof(Piece) : 0;
      most = pieces[i] > most ? pieces[i] : most;
    }
#pragma unroll 1
    for (uint32_t piece = team.lane; piece < most; piece += team.size) {
      Piece values[kMovesInFlight] = {};
#pragma unroll
      for (uint32_t i = 0; i < kMovesInFlight; ++i) {
        if (piece < pieces[i]) values[i] = LoadPastL1(from[i] + piece);
      }
#pragma unroll
      for (uint32_t i = 0; i < kMovesInFlight; ++i) {
        if (piece < pieces[i]) Store(to[i] + piece, values[i]);
      }
    }
  }
}

HOTROW_KERNEL FreeMovedKernel(const FreeMoved args) {
  const Moves& moves = args.moves;
  const auto i = static_cast<uint32_t>(ThreadInGrid());
  const Move move = Load(moves.list + Least(i, moves.count - 1));
  Pool(moves.slots, OtherTier(moves.tier), move.size).Free(i < moves.count, move.from);
}

HOTROW_KERNEL ChangeSparesKernel(const ChangeSpares args) {
  const uint64_t i = ThreadInGrid();
  const bool has_spare = i < args.count;
  const Pool pool(args.slots, kDeviceTier, args.size);
  if (args.takes) {
    const uint32_t slot = pool.Take(has_spare);
    if (has_spare) Store(pool.spares() + i, slot);
  } else {
    pool.Free(has_spare, has_spare ? Load(pool.spares() + i) : 0);
  }
}

// The part of the free list that goes has as many slots that stay as there are rows, and entries in
// the rest of the list, whose slots go.
HOTROW_KERNEL CollectFillersKernel(const PackPool args) {
  const uint64_t position = args.kept + ThreadInGrid();
  const Pool pool(args.slots, args.tier, args.size);
  const uint32_t slot =
      position < args.total ? pool.FreeAt(static_cast<uint32_t>(position)) : args.kept;
  const uint32_t place = AppendPosition(&args.tally->listed[0], slot < args.kept);
  if (slot < args.kept) Store(args.fillers + place, slot);
}

__device__ __forceinline__ uint32_t TakeFiller(const PackPool& args, bool wants) {
  const uint32_t place = AppendPosition(&args.tally->listed[1], wants);
  return wants ? Load(args.fillers + place) : 0;
}

HOTROW_KERNEL MendFreeListKernel(const PackPool args) {
  const auto position = static_cast<uint32_t>(args.used + ThreadInGrid());
  const Pool pool(args.slots, args.tier, args.size);
  const bool goes = position < args.kept && pool.FreeAt(position) >= args.kept;
  const uint32_t filler = TakeFiller(args, goes);
  if (goes) pool.SetFreeAt(position, filler);
}

HOTROW_KERNEL PackRowsKernel(const PackPool args) {
  const auto id = static_cast<RowId>(ThreadInGrid());
  uint32_t from = 0;
  bool moves = false;
  if (id < args.index.end) {
    const RowState state = RowState::Of(args.index, id);
    from = Load(&args.index.records[id].slot);
    moves = state.tier == args.tier && SizeOf(args.slots, state.table) == args.size &&
            (from & ~kDirty) >= args.kept;
  }
  const uint32_t to = TakeFiller(args, moves);
  if (moves) Store(&args.index.records[id].slot, to | (from & kDirty));
  const Pool pool(args.slots, args.tier, args.size);
  for (uint32_t lanes = __ballot_sync(kWholeWarp, moves); lanes != 0; lanes &= lanes - 1) {
    const uint32_t lane = __ffs(static_cast<int>(lanes)) - 1;
    const float* const source = pool.Row(__shfl_sync(kWholeWarp, from, lane) & ~kDirty);
    float* const target = pool.Row(__shfl_sync(kWholeWarp, to, lane));
    for (uint32_t i = threadIdx.x % kWarpThreads; i < pool.stride(); i += kWarpThreads) {
      Store(target + i, Load(source + i));
    }
  }
}

HOTROW_KERNEL LocateRowsKernel(const LocateRows args) {
  const uint64_t i = ThreadInGrid();
  if (i >= args.count) return;
  const RowId id = Load(args.ids + i);
  const uint32_t slot = Load(&args.index.records[id].slot) & ~kDirty;
  const RowState state = RowState::Of(args.index, id);
  Store(args.addresses + i,
        Pool(args.slots, state.tier, SizeOf(args.slots, state.table)).Row(slot));
  if (args.marks_clean) Store(&args.index.records[id].slot, slot);
}

HOTROW_KERNEL MarkDirtyKernel(const MarkRowsDirty args) {
  const uint64_t i = ThreadInGrid();
  if (i >= args.count) return;
  const RowId id = Load(args.ids + (args.numbers != nullptr ? Load(args.numbers + i) : i));
  uint32_t* const slot = &args.index.records[id].slot;
  Store(slot, Load(slot) | kDirty);
}

HOTROW_KERNEL JoinIdsKernel(const JoinIds args) {
  const uint64_t number = ThreadInGrid();
  if (number >= args.keys.count) return;
  const uint32_t position = Load(args.first_positions + number);
  const IdRun run = Load(JobOf(args.runs, position));
  Store(args.keys.ids + number, Load(run.ids + (position - run.first_thread)));
}

// One row's part in a step.
struct RowSlots {
  __device__ RowSlots(const StepSlots& args, uint32_t number)
      : id(Load(args.keys.ids + number)),
        slot(&args.index.records[id].slot),
        old(Load(slot) & ~kDirty),
        table(RowState::Of(args.index, id).table),
        pool(args.slots, kDeviceTier, SizeOf(args.slots, table)) {
    const TableRange range = Load(args.keys.tables + table);
    spare = pool.spares() + range.first_spare + (number - range.begin);
  }

  RowId id;
  uint32_t* slot;
  uint32_t old;
  uint32_t table;
  Pool pool;
  uint32_t* spare;
};

HOTROW_KERNEL BeginStepKernel(const BeginStep args) {
  const auto number = static_cast<uint32_t>(ThreadInGrid());
  if (number >= args.keys.count) return;
  const RowSlots row(args, number);
  Store(args.rows + number, row.pool.Row(row.old));
  Store(args.stepped + number, row.pool.Row(Load(row.spare)));
}

HOTROW_KERNEL CommitStepKernel(const CommitStep args) {
  const auto number = static_cast<uint32_t>(ThreadInGrid());
  if (number >= args.keys.count || Load(&args.faults->non_finite_table) != 0) return;
  if (Load(args.stepped + number) == nullptr) return;
  const RowSlots row(args, number);
  StoreRelaxed(row.slot, Load(row.spare) | kDirty);
  Store(row.spare, row.old);
}

}  // namespace

cudaError_t PreloadSlotKernels() {
  return Preload(PlanMovesKernel, CopyMovesKernel<float4>, CopyMovesKernel<float>, FreeMovedKernel,
                 ChangeSparesKernel, CollectFillersKernel, MendFreeListKernel, PackRowsKernel,
                 LocateRowsKernel, MarkDirtyKernel, JoinIdsKernel, BeginStepKernel,
                 CommitStepKernel);
}

cudaError_t Queue(const CopyMoves& args, cudaStream_t stream) {
  const uint32_t team_bits = TeamBits(args.wide ? args.longest / kQuad : args.longest);
  const uint64_t threads = DivideUp(args.moves.count, kMovesInFlight) << team_bits;
  const uint32_t blocks = std::min<uint32_t>(BlocksFor(threads), HOTROW_MOVE_BLOCKS);
  return Launch(args.wide ? CopyMovesKernel<float4> : CopyMovesKernel<float>, blocks, stream,
                ShapedMoves{args.moves, team_bits, threads, uint64_t{blocks} * kBlockThreads});
}

cudaError_t Queue(const PackPool& args, cudaStream_t stream) {
  cudaError_t error = Launch(CollectFillersKernel, BlocksFor(args.total - args.kept), stream, args);
  if (error == cudaSuccess) {
    error = Launch(MendFreeListKernel, BlocksFor(args.kept - args.used), stream, args);
  }
  if (error != cudaSuccess) return error;
  return Launch(PackRowsKernel, BlocksFor(args.index.end), stream, args);
}

cudaError_t Queue(const PlanMoves& args, cudaStream_t stream) {
  return Launch(PlanMovesKernel, BlocksFor(args.moves.count), stream, args);
}

cudaError_t Queue(const FreeMoved& args, cudaStream_t stream) {
  return Launch(FreeMovedKernel, BlocksFor(args.moves.count), stream, args);
}

cudaError_t Queue(const ChangeSpares& args, cudaStream_t stream) {
  return Launch(ChangeSparesKernel, BlocksFor(args.count), stream, args);
}

cudaError_t Queue(const LocateRows& args, cudaStream_t stream) {
  return Launch(LocateRowsKernel, BlocksFor(args.count), stream, args);
}

cudaError_t Queue(const MarkRowsDirty& args, cudaStream_t stream) {
  return Launch(MarkDirtyKernel, BlocksFor(args.count), stream, args);
}

cudaError_t Queue(const JoinIds& args, cudaStream_t stream) {
  return Launch(JoinIdsKernel, BlocksFor(args.keys.count), stream, args);
}

cudaError_t Queue(const BeginStep& args, cudaStream_t stream) {
  return Launch(BeginStepKernel, BlocksFor(args.keys.count), stream, args);
}

cudaError_t Queue(const CommitStep& args, cudaStream_t stream) {
  return Launch(CommitStepKernel, BlocksFor(args.keys.count), stream, args);
}

}  // namespace hotrow::gpu::train
