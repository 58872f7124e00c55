#include "client/cuda/train/cache/index_kernels.h"
#include "client/cuda/train/cache/records.cuh"
#include "client/cuda/train/quads.cuh"

namespace hotrow::gpu::train {
namespace {

__device__ __forceinline__ uint32_t TableOf(const KeysView& keys, uint32_t number) {
  return LastAtMost(keys.table_count, number,
                    [&](uint32_t table) { return Load(&keys.tables[table].begin); });
}

// Each key has one thread, so no other writes its row's state.
__device__ __forceinline__ RowId FindAndStamp(const FindKeys& args, uint32_t table, uint64_t key,
                                              uint32_t& tier) {
  for (Probe probe(args.index, table, key);; probe.Next()) {
    const uint32_t word = Load(probe.place());
    if (word == Probe::kEmpty) return kNoRow;
    const RowId id = probe.Candidate(word);
    if (id == kNoRow) continue;
    const uint64_t other = Load(&args.index.records[id].key);
    const RowState old = RowState::Of(args.index, id);
    if (other != key || old.table != table) continue;
    const RowState state = {table, old.tier,
                            Least(old.uses + (args.counts_use ? 1 : 0), kMostRowUses), args.stamp};
    if (state.word() != old.word()) state.Write(args.index, id);
    tier = old.tier;
    return id;
  }
}

HOTROW_KERNEL FindKernel(const FindKeys args) {
  const auto number = static_cast<uint32_t>(ThreadInGrid());
  uint32_t table = 0;
  uint32_t tier = kDeviceTier;
  RowId id = kNoRow;
  if (number < args.keys.count) {
    table = TableOf(args.keys, number);
    tier = kNoTier;
    id = FindAndStamp(args, table, Load(args.keys.keys + number), tier);
    Store(args.keys.ids + number, id);
  }
  const bool missed = tier != kDeviceTier;
  if (!__any_sync(kWholeWarp, missed)) return;
  const uint32_t list = tier == kHostTier ? 1 : 0;
  CountInGroup(args.tally.by_size, list * args.slots.size_count + SizeOf(args.slots, table),
               missed);
  const uint32_t at = CountInGroup(args.tally.totals->listed, list, missed);
  if (tier == kNoTier) Store(args.misses + at, number);
  if (tier == kHostTier) Store(args.misses + args.keys.count - 1 - at, id);
}

HOTROW_KERNEL InsertKeysKernel(const InsertKeys args) {
  const auto i = static_cast<uint32_t>(ThreadInGrid());
  const uint32_t number = Load(args.numbers + Least(i, args.count - 1));
  const uint32_t table = TableOf(args.keys, number);
  const uint32_t slot =
      Pool(args.slots, kDeviceTier, SizeOf(args.slots, table)).Take(i < args.count);
  if (i >= args.count) return;
  const uint32_t position = args.rows_before + i;
  const RowId id = position < args.index.end ? Load(args.index.free_ids + position) : position;
  const uint64_t key = Load(args.keys.keys + number);
  Store(args.index.records + id,
        Record{key, slot, RowState{table, kDeviceTier, 0, args.stamp}.word()});
  Probe(args.index, table, key).Enter(id);
  Store(args.keys.ids + number, id);
  Store(args.added + i, RowRef{key, id, table});
}

HOTROW_KERNEL RemoveKernel(const RemoveRows args) {
  const auto i = static_cast<uint32_t>(ThreadInGrid());
  const bool has_row = i < args.count;
  const RowId id = has_row ? Load(args.ids + i) : 0;
  const Record record = has_row ? Load(args.index.records + id) : Record{};
  const RowState state = has_row ? RowState::Of(args.index, id) : RowState{};
  Pool(args.slots, state.tier, SizeOf(args.slots, state.table))
      .Free(has_row, record.slot & ~kDirty);
  if (!has_row) return;
  Probe probe(args.index, state.table, record.key);
  while (LoadRelaxed(probe.place()) != probe.WordFor(id)) probe.Next();
  StoreRelaxed(probe.place(), Probe::kTombstone);
  Store(args.index.records + id, Record{0, 0, RowState{0, kNoTier, 0, 0}.word()});
  Store(args.index.free_ids + args.rows_after + i, id);
}

HOTROW_KERNEL RebuildKernel(const RebuildIndex args) {
  const auto id = static_cast<RowId>(ThreadInGrid());
  if (id >= args.index.end) return;
  const RowState state = RowState::Of(args.index, id);
  if (state.tier == kNoTier) return;
  Probe(args.index, state.table, Load(&args.index.records[id].key)).Enter(id);
}

// The threads that meet at a row all write the same.
__device__ __forceinline__ void Stamp(const IndexView& index, RowId id, uint32_t stamp) {
  RowState state = RowState::Of(index, id);
  if (state.stamp == stamp) return;
  state.stamp = stamp;
  state.Write(index, id);
}

HOTROW_KERNEL StampKernel(const StampRows args) {
  const uint64_t thread = ThreadInGrid();
  if (thread >= args.lists.threads) return;
  const IdRun list = Load(JobOf(args.lists, thread));
  const RowId id = Load(list.ids + (thread - list.first_thread));
  if (id != kNoRow) Stamp(args.index, id, args.stamp);
}

HOTROW_KERNEL ClearStampsKernel(const ClearStamps args) {
  const auto id = static_cast<RowId>(ThreadInGrid());
  if (id < args.index.end) Stamp(args.index, id, 0);
}

__device__ __forceinline__ bool HasRoom(const Scan& scan, uint64_t ticket) {
  const uint64_t rows = ticket >> kTicketByteBits;
  return rows < scan.most && (rows < scan.rows || ticket - (rows << kTicketByteBits) < scan.bytes);
}

// Whether the scan has all that it wants, and so stops short of this warp, whose first id is `id`.
__device__ __forceinline__ bool IsOver(const Scan& scan, Tally* tally, RowId id) {
  const bool over = threadIdx.x % kWarpThreads == 0 && !HasRoom(scan, LoadRelaxed(&tally->ticket));
  if (over && id < LoadRelaxed(&tally->resume)) MinRelaxed(&tally->resume, id);
  return __any_sync(kWholeWarp, over);
}

// The row's place in the scan's list, or kNoRow. `bytes` is 0 for a row that wants none. The whole
// warp must call it.
__device__ __forceinline__ uint32_t TakePlace(const Scan& scan, Tally* tally, RowId id,
                                              uint32_t bytes) {
  const uint32_t lane = threadIdx.x % kWarpThreads;
  const uint32_t wanting = __ballot_sync(kWholeWarp, bytes != 0);
  if (wanting == 0) return kNoRow;
  uint32_t sum = bytes;  // Up to and with this lane.
  for (uint32_t step = 1; step < kWarpThreads; step *= 2) {
    const uint32_t below = __shfl_sync(kWholeWarp, sum, lane - step);
    if (lane >= step) sum += below;
  }
  const auto ticket_for = [](uint32_t lanes, uint32_t their_bytes) {
    return static_cast<uint64_t>(__popc(lanes)) << kTicketByteBits | their_bytes;
  };
  constexpr uint32_t kLastLane = kWarpThreads - 1;
  const uint64_t first =
      lane == kLastLane ? AddRelaxed(&tally->ticket, ticket_for(wanting, sum)) : 0;
  const uint64_t high = __shfl_sync(kWholeWarp, static_cast<uint32_t>(first >> 32), kLastLane);
  const uint64_t ticket =
      (high << 32 | __shfl_sync(kWholeWarp, static_cast<uint32_t>(first), kLastLane)) +
      ticket_for(wanting & ((1U << lane) - 1), sum - bytes);
  if (bytes == 0) return kNoRow;
  if (HasRoom(scan, ticket)) return static_cast<uint32_t>(ticket >> kTicketByteBits);
  if (id < LoadRelaxed(&tally->resume)) MinRelaxed(&tally->resume, id);
  return kNoRow;
}

// With its word of the free list.
__device__ __forceinline__ uint32_t SlotBytes(const SlotsView& slots, uint32_t size) {
  return (Load(&slots.sizes[size].stride) + 1) * static_cast<uint32_t>(sizeof(float));
}

HOTROW_KERNEL SelectKernel(const SelectVictims args) {
  const auto i = static_cast<uint32_t>(ThreadInGrid());
  const RowId id = args.scan.begin + i;
  if (IsOver(args.scan, args.tally.totals, id)) return;
  RowState state = i < args.scan.count ? RowState::Of(args.index, id) : RowState{0, kNoTier, 0, 0};
  const uint32_t size = SizeOf(args.slots, state.table);
  const bool unpinned = state.tier == args.tier && state.stamp != args.stamp;
  const bool unused = unpinned && state.uses < args.ageing;
  if (unpinned && !unused) {
    state.uses -= args.ageing;
    state.Write(args.index, id);
  }
  const uint32_t place =
      TakePlace(args.scan, args.tally.totals, id, unused ? SlotBytes(args.slots, size) : 0);
  CountInGroup(args.tally.by_size, size, place != kNoRow);
  if (place != kNoRow) Store(args.victims + place, id);
}

__device__ __forceinline__ bool IsDirty(const IndexView& index, RowId id) {
  return (LoadRelaxed(&index.records[id].slot) & kDirty) != 0;
}

__device__ __forceinline__ RowRef RefOf(const IndexView& index, RowId id) {
  return {Load(&index.records[id].key), id, RowState::Of(index, id).table};
}

HOTROW_KERNEL ListDirtyKernel(const ListDirtyRows args) {
  const auto i = static_cast<uint32_t>(ThreadInGrid());
  const RowId id = args.scan.begin + i;
  if (IsOver(args.scan, args.tally.totals, id)) return;
  const bool dirty = i < args.scan.count && IsDirty(args.index, id);
  const RowRef row = dirty ? RefOf(args.index, id) : RowRef{};
  const uint32_t place = TakePlace(
      args.scan, args.tally.totals, id,
      dirty ? SlotBytes(args.slots, SizeOf(args.slots, row.table)) + args.extra_bytes : 0);
  AppendPosition(args.tally.totals->listed, place != kNoRow);
  if (place != kNoRow) Store(args.rows + place, row);
}

HOTROW_KERNEL DescribeKernel(const DescribeRows args) {
  const auto i = static_cast<uint32_t>(ThreadInGrid());
  const RowId id = i < args.count ? Load(args.ids + i) : kNoRow;
  const bool listed = id != kNoRow && (!args.only_dirty || IsDirty(args.index, id));
  const uint32_t place = AppendPosition(args.tally.totals->listed, listed);
  if (listed) Store(args.rows + place, RefOf(args.index, id));
}

HOTROW_KERNEL ReportTallyKernel(const ReportTally args) {
  const uint64_t i = ThreadInGrid();
  if (i >= uint64_t{2} * args.size_count) return;
  Store(args.report.by_size + i, Load(args.tally.by_size + i));
  Store(args.tally.by_size + i, 0U);
  if (i != 0) return;
  Store(args.report.totals, Load(args.tally.totals));
  Store(args.tally.totals, Tally{0, kNoRow, {0, 0}});
}

}  // namespace

cudaError_t PreloadIndexKernels() {
  return Preload(FindKernel, InsertKeysKernel, RemoveKernel, RebuildKernel, StampKernel,
                 ClearStampsKernel, SelectKernel, ListDirtyKernel, DescribeKernel,
                 ReportTallyKernel);
}

cudaError_t Queue(const FindKeys& args, cudaStream_t stream) {
  return Launch(FindKernel, BlocksFor(args.keys.count), stream, args);
}

cudaError_t Queue(const InsertKeys& args, cudaStream_t stream) {
  return Launch(InsertKeysKernel, BlocksFor(args.count), stream, args);
}

cudaError_t Queue(const RemoveRows& args, cudaStream_t stream) {
  return Launch(RemoveKernel, BlocksFor(args.count), stream, args);
}

cudaError_t Queue(const RebuildIndex& args, cudaStream_t stream) {
  return Launch(RebuildKernel, BlocksFor(args.index.end), stream, args);
}

cudaError_t Queue(const StampRows& args, cudaStream_t stream) {
  return Launch(StampKernel, BlocksFor(args.lists.threads), stream, args);
}

cudaError_t Queue(const ClearStamps& args, cudaStream_t stream) {
  return Launch(ClearStampsKernel, BlocksFor(args.index.end), stream, args);
}

cudaError_t Queue(const SelectVictims& args, cudaStream_t stream) {
  return Launch(SelectKernel, BlocksFor(args.scan.count), stream, args);
}

cudaError_t Queue(const ListDirtyRows& args, cudaStream_t stream) {
  return Launch(ListDirtyKernel, BlocksFor(args.scan.count), stream, args);
}

cudaError_t Queue(const DescribeRows& args, cudaStream_t stream) {
  return Launch(DescribeKernel, BlocksFor(args.count), stream, args);
}

cudaError_t Queue(const ReportTally& args, cudaStream_t stream) {
  return Launch(ReportTallyKernel, BlocksFor(uint64_t{2} * args.size_count), stream, args);
}

}  // namespace hotrow::gpu::train
