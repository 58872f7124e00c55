// These kernels run beside the caller's, and mostly wait for memory. So that they hold few of the
// GPU's threads meanwhile, each thread has several items in flight.

#include <bit>

#include "client/cuda/lengths.cuh"
#include "client/cuda/train/distinct_kernels.h"
#include "client/cuda/train/parcel.cuh"
#include "common/key_hash.h"

namespace hotrow::gpu::train {
namespace {

constexpr uint32_t kVacant = 0xffffffff;
constexpr uint32_t kPerTile = kTileItems / kBlockThreads;
constexpr uint32_t kPerSpan = kSpanPositions / kBlockThreads;

struct Views {
  BatchView batch;
  DistinctView distinct;
};

__device__ __forceinline__ uint32_t ItemOf(const Tile& tile, uint32_t i) {
  return tile.first_item + i * kBlockThreads + threadIdx.x;
}

__device__ __forceinline__ uint32_t PositionInSpan(uint32_t i) {
  return blockIdx.x * kSpanPositions + i * kBlockThreads + threadIdx.x;
}

template <typename From, typename To>
__device__ __forceinline__ void CopyTile(const Tile& tile, const void* from, To* to,
                                         uint32_t count) {
  From items[kPerTile] = {};
#pragma unroll
  for (uint32_t i = 0; i < kPerTile; ++i) {
    if (ItemOf(tile, i) < count) items[i] = Load(static_cast<const From*>(from) + ItemOf(tile, i));
  }
#pragma unroll
  for (uint32_t i = 0; i < kPerTile; ++i) {
    if (ItemOf(tile, i) < count) Store(to + ItemOf(tile, i), static_cast<To>(items[i]));
  }
}

template <typename Wide>
__device__ __forceinline__ void CopyIntegers(const Tile& tile, const void* from, bool is_int32,
                                             Wide* to, uint32_t count) {
  is_int32 ? CopyTile<int32_t>(tile, from, to, count) : CopyTile<Wide>(tile, from, to, count);
}

static_assert(kTileItems == kTileLengths);

__device__ __forceinline__ GivenLengths LengthsOf(const LoadArgs& args, const GivenPart& given,
                                                  const BlockInJob& place) {
  uint64_t* const sums = args.distinct.tile_sums;
  return {given.offsets, given.int32_offsets, given.layout.offsets,
          sums == nullptr ? nullptr : sums + (blockIdx.x - place.block)};
}

HOTROW_KERNEL SumTilesKernel(const LoadArgs args) {
  const BlockInJob place = FindBlock(args.parcel, args.tiles);
  const GivenPart given = Unpack(args.parcel, args.parts, place.job);
  if (given.are_lengths) Shared<LengthSums>().SumTile(LengthsOf(args, given, place), place.block);
}

// If the last bag does not end with the keys, it gets an offset that is sure to be refused.
__device__ __forceinline__ void ScanLengths(const Tile& tile, const GivenLengths& given,
                                            int64_t* offsets) {
  if (tile.first_item >= given.bags) return;
  auto& sums = Shared<LengthSums>();
  uint64_t lengths[kPerTile];
#pragma unroll
  for (uint32_t i = 0; i < kPerTile; ++i) lengths[i] = given.Of(ItemOf(tile, i));
  uint64_t before = sums.KeysBefore(given, tile.first_item);
#pragma unroll
  for (uint32_t i = 0; i < kPerTile; ++i) {
    const uint32_t bag = ItemOf(tile, i);
    const uint64_t begin = sums.Scan(lengths[i], before);
    const bool is_wrong = bag + 1 == given.bags && begin + lengths[i] != tile.part.keys;
    if (bag < given.bags) Store(offsets + bag, is_wrong ? -1 : static_cast<int64_t>(begin));
  }
}

// Also clears all that the later kernels count on.
HOTROW_KERNEL LoadKernel(const LoadArgs args) {
  const BatchView& batch = args.batch;
  const BlockInJob place = FindBlock(args.parcel, args.tiles);
  const GivenPart given = Unpack(args.parcel, args.parts, place.job);
  const PartLayout& part = given.layout;
  const Tile tile = {part, place.block * kTileItems};
  CopyIntegers(tile, given.keys, given.int32_keys, batch.keys + part.first_position, part.keys);
  int64_t* const offsets = batch.offsets + part.first_offset;
  if (given.are_lengths) {
    ScanLengths(tile, LengthsOf(args, given, place), offsets);
  } else {
    CopyIntegers(tile, given.offsets, given.int32_offsets, offsets, part.offsets);
  }
  if (part.weighted)
    CopyTile<float>(tile, given.weights, batch.weights + part.first_position, part.keys);
  uint2* const places = reinterpret_cast<uint2*>(args.distinct.set) + part.first_position;
#pragma unroll
  for (uint32_t i = 0; i < kPerTile; ++i) {
    if (ItemOf(tile, i) < part.keys) Store(places + ItemOf(tile, i), uint2{kVacant, kVacant});
  }
  if (threadIdx.x != 0) return;
  Store(args.distinct.tiles + blockIdx.x, tile);
  if (place.block != 0) return;
  Store(batch.parts + place.job, part);
  Store(&batch.piece_counts[place.job].counts, PieceCounts{});
  if (blockIdx.x != 0) return;
  Store(args.distinct.findings, Findings{});
  Store(args.distinct.spans_done, 0U);
}

__device__ __forceinline__ void CheckOffsets(const Views& views, const Tile& tile) {
  const PartLayout& part = tile.part;
  const int64_t* const offsets = views.batch.offsets + part.first_offset;
  bool wrong = false;
  bool empty = false;
#pragma unroll
  for (uint32_t i = 0; i < kPerTile; ++i) {
    const uint32_t bag = ItemOf(tile, i);
    if (bag >= part.offsets) continue;
    const int64_t begin = Load(offsets + bag);
    const int64_t end = bag + 1 < part.offsets ? Load(offsets + bag + 1) : part.keys;
    wrong |= begin > end || (bag == 0 && begin != 0);
    empty |= begin == end;
  }
  if (wrong) StoreRelaxed(&views.distinct.findings->wrong_offsets, 1U);
  if (empty) StoreRelaxed(&views.distinct.findings->empty_bags, 1U);
}

// Wrong offsets give wrong sources, which nothing then uses.
__device__ __forceinline__ void NoteSources(const Views& views, const Tile& tile) {
  const PartLayout& part = tile.part;
  const int64_t* const offsets = views.batch.offsets + part.first_offset;
  uint32_t bags[kPerTile] = {};
  for (uint32_t count = part.offsets; count > 1; count -= count / 2) {
#pragma unroll
    for (uint32_t i = 0; i < kPerTile; ++i) {
      if (Load(offsets + bags[i] + count / 2) <= ItemOf(tile, i)) bags[i] += count / 2;
    }
  }
#pragma unroll
  for (uint32_t i = 0; i < kPerTile; ++i) {
    const uint32_t item = ItemOf(tile, i);
    if (item >= part.keys) continue;
    if (part.weighted) Store(views.batch.bags + part.first_position + item, bags[i]);
    Store(views.distinct.sources + part.first_position + item,
          part.first_source + (part.weighted || part.offsets == 0 ? item : bags[i]));
  }
}

// Leaves each key's first position in the set, and notes for each position where that is. Most
// repeats of a hot key only read.
__device__ __forceinline__ void InsertKeys(const Views& views, const Tile& tile) {
  const PartLayout& part = tile.part;
  uint32_t* const set = views.distinct.set;
  const uint32_t begin = 2 * part.table_begin;
  const uint32_t end = 2 * part.table_end;
  uint64_t keys[kPerTile] = {};
  uint32_t places[kPerTile];
  uint32_t open = 0;  // A bit for each key that has yet to find its place.
#pragma unroll
  for (uint32_t i = 0; i < kPerTile; ++i) {
    if (ItemOf(tile, i) >= part.keys) continue;
    keys[i] = Load(views.batch.keys + part.first_position + ItemOf(tile, i));
    open |= 1U << i;
  }
#pragma unroll
  for (uint32_t i = 0; i < kPerTile; ++i) {
    // The low half, as the high one is alike for the keys that one rank owns.
    const uint64_t hash = HashKey(keys[i]) & 0xffffffff;
    places[i] = begin + static_cast<uint32_t>(hash * (end - begin) >> 32);
  }
  while (open != 0) {
    const auto is_open = [&](uint32_t i) { return (open >> i & 1) != 0; };
    const auto position_of = [&](uint32_t i) { return part.first_position + ItemOf(tile, i); };
    uint32_t others[kPerTile];
    uint64_t other_keys[kPerTile];
#pragma unroll
    for (uint32_t i = 0; i < kPerTile; ++i) {
      others[i] = is_open(i) ? LoadRelaxed(set + places[i]) : 0;
    }
#pragma unroll
    for (uint32_t i = 0; i < kPerTile; ++i) {
      if (others[i] == kVacant) {
        others[i] = CompareSwapRelaxed(set + places[i], kVacant, position_of(i));
      }
    }
#pragma unroll
    for (uint32_t i = 0; i < kPerTile; ++i) {
      other_keys[i] =
          is_open(i) && others[i] != kVacant ? Load(views.batch.keys + others[i]) : keys[i];
    }
#pragma unroll
    for (uint32_t i = 0; i < kPerTile; ++i) {
      if (!is_open(i)) continue;
      if (other_keys[i] != keys[i]) {
        if (++places[i] == end) places[i] = begin;
        continue;
      }
      open ^= 1U << i;
      const uint32_t position = position_of(i);
      const uint32_t other = others[i] == kVacant ? position : others[i];
      if (position < other) MinRelaxed(set + places[i], position);
    }
  }
#pragma unroll
  for (uint32_t i = 0; i < kPerTile; ++i) {
    if (ItemOf(tile, i) >= part.keys) continue;
    Store(views.batch.numbers + part.first_position + ItemOf(tile, i), places[i]);
  }
}

HOTROW_KERNEL InsertKernel(const Views views) {
  const Tile tile = Load(views.distinct.tiles + blockIdx.x);
  CheckOffsets(views, tile);
  if (tile.first_item >= tile.part.keys) return;
  NoteSources(views, tile);
  InsertKeys(views, tile);
}

__device__ __forceinline__ uint32_t FirstsBelow(const Firsts& firsts, uint32_t position) {
  return firsts.before + __popc(firsts.bits & ((1U << position % kWarpThreads) - 1));
}

struct MarkShared {
  uint32_t counts[kBlockThreads];
  bool is_last;
};

// Turns the spans' counts into those before each span, and tells the host.
__device__ __forceinline__ void Report(const Views& views, MarkShared& shared) {
  const DistinctView& distinct = views.distinct;
  const uint32_t each = (distinct.span_count - 1) / kBlockThreads + 1;
  const uint32_t begin = threadIdx.x * each;
  const uint32_t end = Least(begin + each, distinct.span_count);
  uint32_t count = 0;
#pragma unroll 8
  for (uint32_t i = begin; i < end; ++i) count += LoadPastL1(distinct.firsts_before_span + i);
  shared.counts[threadIdx.x] = count;
  __syncthreads();
  uint32_t before = 0;
  for (uint32_t i = 0; i < threadIdx.x; ++i) before += shared.counts[i];
#pragma unroll 1
  for (uint32_t first = begin; first < end; first += kPerSpan) {
    uint32_t counts[kPerSpan];
#pragma unroll
    for (uint32_t i = 0; i < kPerSpan; ++i) {
      counts[i] = first + i < end ? LoadPastL1(distinct.firsts_before_span + first + i) : 0;
    }
#pragma unroll
    for (uint32_t i = 0; i < kPerSpan; ++i) {
      if (first + i < end) Store(distinct.firsts_before_span + first + i, before);
      before += counts[i];
    }
  }
  __syncthreads();
  for (uint32_t i = threadIdx.x; i < views.batch.part_count; i += kBlockThreads) {
    const PartLayout part = Load(views.batch.parts + i);
    const uint32_t position = part.first_position + part.keys;
    const uint2 firsts =
        LoadPastL1(reinterpret_cast<const uint2*>(distinct.firsts + position / kWarpThreads));
    Store(distinct.part_ends + i,
          LoadPastL1(distinct.firsts_before_span + position / kSpanPositions) +
              FirstsBelow({firsts.x, firsts.y}, position));
  }
  if (threadIdx.x == 0) Store(distinct.reported_findings, Load(distinct.findings));
}

// Notes for each position its key's first, and counts those. The last block to finish reports.
HOTROW_KERNEL MarkFirstsKernel(const Views views) {
  constexpr uint32_t kWords = kSpanPositions / kWarpThreads;
  const BatchView& batch = views.batch;
  const DistinctView& distinct = views.distinct;
  auto& shared = Shared<MarkShared>();
  uint32_t found[kPerSpan];
#pragma unroll
  for (uint32_t i = 0; i < kPerSpan; ++i) {
    found[i] = PositionInSpan(i) < batch.key_count ? Load(batch.numbers + PositionInSpan(i)) : 0;
  }
#pragma unroll
  for (uint32_t i = 0; i < kPerSpan; ++i) {
    found[i] = PositionInSpan(i) < batch.key_count ? Load(distinct.set + found[i]) : kVacant;
  }
#pragma unroll
  for (uint32_t i = 0; i < kPerSpan; ++i) {
    if (found[i] != kVacant) Store(batch.numbers + PositionInSpan(i), found[i]);
    const bool any = PositionInSpan(i) - threadIdx.x % kWarpThreads < batch.key_count;
    const uint32_t bits = any ? __ballot_sync(kWholeWarp, found[i] == PositionInSpan(i)) : 0;
    if (threadIdx.x % kWarpThreads != 0) continue;
    shared.counts[(i * kBlockThreads + threadIdx.x) / kWarpThreads] = bits;
  }
  __syncthreads();
  if (threadIdx.x < kWords) {
    Firsts firsts = {shared.counts[threadIdx.x], 0};
    for (uint32_t i = 0; i < threadIdx.x; ++i) firsts.before += __popc(shared.counts[i]);
    Store(distinct.firsts + blockIdx.x * kWords + threadIdx.x, firsts);
    if (threadIdx.x == kWords - 1) {
      Store(distinct.firsts_before_span + blockIdx.x, firsts.before + __popc(firsts.bits));
    }
    __syncwarp();
    if (threadIdx.x == 0) {
      FenceGpu();
      shared.is_last = AddRelaxed(distinct.spans_done, 1) + 1 == distinct.span_count;
      if (shared.is_last) FenceGpu();
    }
  }
  __syncthreads();
  if (!shared.is_last) return;
  Report(views, shared);
}

HOTROW_KERNEL NumberKernel(const Views views) {
  const BatchView& batch = views.batch;
  const DistinctView& distinct = views.distinct;
  uint32_t firsts[kPerSpan];
  uint32_t numbers[kPerSpan];
  uint64_t keys[kPerSpan] = {};
#pragma unroll
  for (uint32_t i = 0; i < kPerSpan; ++i) {
    firsts[i] = PositionInSpan(i) < batch.key_count ? Load(batch.numbers + PositionInSpan(i)) : 0;
  }
#pragma unroll
  for (uint32_t i = 0; i < kPerSpan; ++i) {
    numbers[i] = Load(distinct.firsts_before_span + firsts[i] / kSpanPositions) +
                 FirstsBelow(Load(distinct.firsts + firsts[i] / kWarpThreads), firsts[i]);
    if (firsts[i] == PositionInSpan(i)) keys[i] = Load(batch.keys + firsts[i]);
  }
#pragma unroll
  for (uint32_t i = 0; i < kPerSpan; ++i) {
    if (PositionInSpan(i) >= batch.key_count) continue;
    Store(batch.numbers + PositionInSpan(i), numbers[i]);
    if (firsts[i] != PositionInSpan(i)) continue;
    Store(batch.distinct_keys + numbers[i], keys[i]);
    Store(distinct.first_positions + numbers[i], firsts[i]);
  }
}

// Of a key that is not light, whose terms start at `begin`.
__device__ __forceinline__ void ListPieces(const Views& views, uint32_t number, uint32_t begin) {
  const BatchView& batch = views.batch;
  const uint32_t position = Load(views.distinct.first_positions + number);
  const auto is_of_key = [&](uint64_t at) {
    return at < batch.key_count && Load(views.distinct.sorted_numbers + at) == number;
  };
  uint32_t last = begin + kLightTerms;
  uint32_t stride = kLightTerms;
  for (; is_of_key(uint64_t{last} + stride); stride *= 2) last += stride;
  for (stride /= 2; stride != 0; stride /= 2) {
    if (is_of_key(uint64_t{last} + stride)) last += stride;
  }
  const uint32_t end = last + 1;

  // Of parts that start at the same place, only the last has anything.
  const PartLayout* const part =
      batch.parts + LastAtMost(batch.part_count, position,
                               [&](uint32_t i) { return Load(&batch.parts[i].first_position); });
  const uint32_t table_begin = Load(&part->table_begin);
  PieceCounts* const counts = &batch.piece_counts[Load(&part->table_part)].counts;
  if (end - begin <= kPieceTerms) {
    Store(batch.warm_pieces + table_begin / kTermsPerWarmPiece + AddRelaxed(&counts->warm, 1),
          Piece{number, begin, end, 0});
    return;
  }
  const uint32_t first = AddRelaxed(&counts->hot, (end - begin - 1) / kPieceTerms + 1);
  uint32_t piece = table_begin / kTermsPerHotPiece + first;
  Store(batch.arrivals + piece, 0U);
  for (uint32_t at = begin; at < end; at += kPieceTerms) {
    Store(batch.hot_pieces + piece++, Piece{number, at, Least(at + kPieceTerms, end), first});
  }
}

HOTROW_KERNEL ListSegmentsKernel(const Views views) {
  constexpr uint32_t kNoNumber = 0xffffffff;
  const BatchView& batch = views.batch;
  const auto number_at = [&](uint32_t at) {
    return at < batch.key_count ? Load(views.distinct.sorted_numbers + at) : kNoNumber;
  };
  uint32_t numbers[kPerSpan];
#pragma unroll
  for (uint32_t i = 0; i < kPerSpan; ++i) numbers[i] = number_at(PositionInSpan(i));
  uint32_t starting_pieces = 0;
#pragma unroll
  for (uint32_t i = 0; i < kPerSpan; ++i) {
    const uint32_t at = PositionInSpan(i);
    if (at >= batch.key_count) continue;
    if (number_at(at + 1) != numbers[i]) Store(&batch.segments[numbers[i]].end, at + 1);
    if (number_at(at - 1) == numbers[i]) continue;
    Store(&batch.segments[numbers[i]].begin, at);
    if (number_at(at + kLightTerms) == numbers[i]) starting_pieces |= 1U << i;
  }
  for (; starting_pieces != 0; starting_pieces &= starting_pieces - 1) {
    const uint32_t at = PositionInSpan(__ffs(static_cast<int>(starting_pieces)) - 1);
    ListPieces(views, number_at(at), at);
  }
}

}  // namespace

cudaError_t PreloadDistinctKernels() {
  return Preload(SumTilesKernel, LoadKernel, InsertKernel, MarkFirstsKernel, NumberKernel,
                 ListSegmentsKernel);
}

cudaError_t LaunchLoad(const LoadArgs& args, cudaStream_t stream) {
  if (args.distinct.tile_sums != nullptr) {
    const cudaError_t error = Launch(SumTilesKernel, args.tiles.blocks, stream, args);
    if (error != cudaSuccess) return error;
  }
  return Launch(LoadKernel, args.tiles.blocks, stream, args);
}

cudaError_t LaunchNumbering(const BatchView& batch, const DistinctView& distinct,
                            cudaStream_t stream) {
  const Views views = {batch, distinct};
  cudaError_t error = Launch(InsertKernel, distinct.tile_count, stream, views);
  if (error == cudaSuccess) error = Launch(MarkFirstsKernel, distinct.span_count, stream, views);
  if (error != cudaSuccess) return error;
  return Launch(NumberKernel, BlocksFor(batch.key_count, kSpanPositions), stream, views);
}

cudaError_t LaunchListTerms(const BatchView& batch, const DistinctView& distinct,
                            uint32_t most_distinct, cudaStream_t stream) {
  if (most_distinct == 0) return cudaSuccess;
  // The low bits tell the numbers of one table apart, and a stable sort keeps the tables apart.
  const auto bits = static_cast<int>(std::bit_width((most_distinct - 1) | 1));
  const cudaError_t error =
      SortPairs({batch.numbers, distinct.sources}, {distinct.sorted_numbers, batch.sorted_sources},
                batch.key_count, bits, distinct.scratch, stream);
  if (error != cudaSuccess) return error;
  return Launch(ListSegmentsKernel, BlocksFor(batch.key_count, kSpanPositions), stream,
                Views{batch, distinct});
}

}  // namespace hotrow::gpu::train
