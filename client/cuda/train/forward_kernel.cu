#include <algorithm>

#include "client/cuda/train/addends.cuh"
#include "client/cuda/train/forward_kernel.h"
#include "client/cuda/train/parcel.cuh"

namespace hotrow::gpu::train {
namespace {

constexpr uint32_t kRowsInFlight = 4;
constexpr uint32_t kAddendsInFlight = 6;
constexpr uint32_t kMostRowsInTurn = 16;
constexpr uint32_t kMostKeysInTurn = 40;  // In several bags.
constexpr uint32_t kMostStagers = 8;

// So that the results do not push rows that repeat out of the cache.
constexpr Caching kResultCaching = Caching::kStreaming;

__device__ __forceinline__ void* ResultAt(const PartResult& part, Dtype written, uint32_t row,
                                          uint32_t column) {
  return ValueAt(written, part.result, uint64_t{row} * part.stride + column);
}

// Neighbouring teams write neighbouring rows.
__device__ __forceinline__ void UnpackRows(const PartResult& part, uint32_t block, Dtype dtype,
                                           Dtype written, float* const* rows, Addend* staged) {
  const Team team(threadIdx.x, part.team_bits);
  const uint32_t teams = kBlockThreads >> part.team_bits;
  const uint32_t first = block * teams * part.turns;
  const uint32_t count = Least(teams * part.turns, part.keys - first);
  const float* sources[kStagedPerThread];
#pragma unroll
  for (uint32_t i = 0; i < kStagedPerThread; ++i) {
    const uint32_t key = i * kBlockThreads + threadIdx.x;
    sources[i] = key < count ? Load(rows + Load(part.numbers + first + key)) : nullptr;
  }
#pragma unroll
  for (uint32_t i = 0; i < kStagedPerThread; ++i) {
    if (sources[i] != nullptr) staged[i * kBlockThreads + threadIdx.x].row = sources[i];
  }
  __syncthreads();

#pragma unroll 1
  for (uint32_t key = team.index; key < count; key += teams * kRowsInFlight) {
    const uint32_t left = (((count - key - 1) << part.team_bits) / kBlockThreads) + 1;
#pragma unroll 1
    for (uint32_t column = team.lane * kQuad; column < part.dim; column += team.size * kQuad) {
      const uint32_t width = WidthAt(column, part.dim);
      const float* from[kRowsInFlight];
#pragma unroll
      for (uint32_t i = 0; i < kRowsInFlight; ++i) {
        from[i] = i < left ? staged[key + i * teams].row + WordsOf(dtype, column) : nullptr;
      }
      Quad words[kRowsInFlight];
      LoadQuads(from, left, WordsOf(dtype, width), words);
      void* to = ResultAt(part, written, first + key, column);
#pragma unroll
      for (uint32_t i = 0; i < kRowsInFlight; ++i, to = ValueAt(written, to, teams * part.stride)) {
        if (i < left) StoreGivenQuad<kResultCaching>(written, to, width, Unpacked(dtype, words[i]));
      }
    }
  }
}

__device__ __forceinline__ Addend AddendOf(const PartResult& part, float* const* rows, uint32_t key,
                                           uint32_t number) {
  return {Load(rows + number), part.weights != nullptr ? Load(part.weights + key) : 1, 1};
}

// A team takes neighbouring bags, so it can stage the keys of several at once.
__device__ __forceinline__ void PoolBags(const PartResult& part, uint32_t block, Dtype dtype,
                                         Dtype written, float* const* rows,
                                         Addend (&staged)[kStagedPerBlock]) {
  const Team team(uint64_t{block} * kBlockThreads + threadIdx.x, part.team_bits);
  const auto start_of = [&](uint32_t bag) {
    return bag < part.bags ? static_cast<uint32_t>(Load(part.offsets + bag)) : part.keys;
  };
  const uint32_t first = team.index * part.turns;
  const uint32_t limit = start_of(first + part.turns);
  AddendWindow window(staged, team);
  uint32_t end = start_of(first);
#pragma unroll 1
  for (uint32_t bag = first; bag < first + part.turns; ++bag) {
    const uint32_t begin = end;
    end = start_of(bag + 1);
#pragma unroll 1
    for (uint32_t chunk = 0; chunk < part.dim; chunk += team.size * kQuad) {
      const uint32_t column = chunk + team.lane * kQuad;
      const uint32_t width = WidthAt(column, part.dim);
      RunningSum total(column, width);
      window.Visit(
          begin, end, limit, [&](uint32_t key) { return Load(part.numbers + key); },
          [&](uint32_t key, uint32_t number) { return AddendOf(part, rows, key, number); },
          [&](const Addend* addends, uint32_t count) {
            return total.Add<kAddendsInFlight, Caching::kNormal>(
                addends, count, {dtype, window.aligned() && part.dim % kQuad == 0});
          });
      if (bag >= part.bags) continue;
      const float divisor = part.mean && begin < end ? static_cast<float>(end - begin) : 1;
      StoreGivenQuad<kResultCaching>(written, ResultAt(part, written, bag, column), width,
                                     Divided(total.sum(), divisor));
    }
  }
}

struct ForwardShared {
  Addend staged[kStagedPerBlock];
  PartResult part;
};

template <bool kHalves>
HOTROW_KERNEL ForwardKernel(const ForwardArgs args) {
  const BlockInJob place = FindBlock(args.parcel, args.blocks);
  auto& shared = Shared<ForwardShared>();
  if (threadIdx.x == 0) shared.part = Unpack(args.parcel, args.parts, place.job);
  __syncthreads();
  const PartResult& part = shared.part;
  const Dtype written = KnownDtype<kHalves>(part.result_dtype);
  const auto run = [&](Dtype dtype) {
    if (part.offsets != nullptr) {
      PoolBags(part, place.block, dtype, written, args.rows, shared.staged);
    } else {
      UnpackRows(part, place.block, dtype, written, args.rows, shared.staged);
    }
  };
  if (part.dtype == Dtype::kFp32) {
    run(Dtype::kFp32);  // Compiled for itself.
  } else {
    run(part.dtype == Dtype::kFp16 ? Dtype::kFp16 : Dtype::kBf16);
  }
}

constexpr uint32_t kSliceTeamBits = 3;
constexpr uint32_t kSliceColumns = kQuad << kSliceTeamBits;

struct LongBagShared {
  Addend staged[kBlockThreads];
  alignas(16) Quad products[kBlockThreads][kSliceColumns / kQuad];
};

// For a few long bags, whose sums would otherwise wait for a few rows at a time. A block takes a
// slice of a bag's columns. All its threads read rows, and then a thread adds up each column.
template <bool kHalves>
HOTROW_LARGE_KERNEL(4)
LongBagsKernel(const ForwardArgs args) {
  constexpr uint32_t kEach = 1U << kSliceTeamBits;  // The rows that a team reads at once.
  const BlockInJob place = FindBlock(args.parcel, args.long_bag_blocks);
  const PartResult part = Unpack(args.parcel, args.parts, place.job);
  auto& shared = Shared<LongBagShared>();
  const uint32_t bag = place.block % part.bags;
  const uint32_t slice = place.block / part.bags * kSliceColumns;
  const BagKeys keys(part.offsets, part.bags, part.keys, bag);
  const Team team(threadIdx.x, kSliceTeamBits);
  const uint32_t column = slice + team.lane * kQuad;
  const auto addend_at = [&](uint32_t key) {
    return key < keys.end ? AddendOf(part, args.rows, key, Load(part.numbers + key)) : Addend{};
  };
  Addend next = addend_at(keys.begin + threadIdx.x);
  float sum = 0;
  for (uint32_t first = keys.begin; first < keys.end; first += kBlockThreads) {
    const uint32_t count = Least(keys.end - first, kBlockThreads);
    shared.staged[threadIdx.x] = next;
    __syncthreads();
    const uint32_t own = team.index * kEach;
    const uint32_t own_count = own < count ? count - own : 0;
    const float* from[kEach];
#pragma unroll
    for (uint32_t i = 0; i < kEach; ++i) {
      from[i] = i < own_count ? shared.staged[own + i].row + WordsOf(part.dtype, column) : nullptr;
    }
    Quad words[kEach];
    LoadQuads(from, own_count, WordsOf(part.dtype, WidthAt(column, part.dim)), words);
    next = addend_at(first + kBlockThreads + threadIdx.x);
#pragma unroll
    for (uint32_t i = 0; i < kEach; ++i) {
      Quad product = Unpacked(part.dtype, words[i]);
#pragma unroll
      for (float& value : product.v) value *= shared.staged[own + i].weight;
      shared.products[own + i][team.lane] = product;
    }
    __syncthreads();
    if (threadIdx.x >= kSliceColumns) continue;
#pragma unroll 16
    for (uint32_t i = 0; i < count; ++i) {
      sum += shared.products[i][threadIdx.x / kQuad].v[threadIdx.x % kQuad];
    }
  }
  if (threadIdx.x >= kSliceColumns || slice + threadIdx.x >= part.dim) return;
  const Dtype written = KnownDtype<kHalves>(part.result_dtype);
  StoreValues(written, ResultAt(part, written, bag, slice + threadIdx.x),
              part.mean ? sum / keys.mean_divisor() : sum);
}

}  // namespace

cudaError_t PreloadForwardKernel() {
  return Preload(ForwardKernel<false>, ForwardKernel<true>, LongBagsKernel<false>,
                 LongBagsKernel<true>);
}

void PlanForward(std::vector<PartResult>& parts, uint32_t multiprocessors, ParcelPacker& packer,
                 ForwardArgs& args) {
  uint64_t threads = 0;
  for (PartResult& part : parts) {
    args.has_halves |= part.result_dtype != Dtype::kFp32;
    const uint64_t bag_keys = part.bags != 0 ? part.keys / part.bags : 0;
    // Threads that a short row leaves idle still help to stage a long bag.
    const uint64_t stagers = std::min<uint64_t>(bag_keys / (2 * kStagedPerThread), kMostStagers);
    part.team_bits = TeamBits(std::max(DivideUp(part.dim, kQuad), stagers));
    threads += uint64_t{part.offsets != nullptr ? part.bags : part.keys} << part.team_bits;
  }
  const bool leaves_idle = threads < ThreadsToFill(multiprocessors) / 4;
  BlockPlan plan;
  BlockPlan long_bags;
  for (uint32_t i = 0; i < parts.size(); ++i) {
    PartResult& part = parts[i];
    const uint32_t rows = part.offsets != nullptr ? part.bags : part.keys;
    if (rows == 0) continue;
    if (leaves_idle && part.keys / rows >= kBlockThreads / 2) {
      long_bags.Add(i, rows * DivideUp(part.dim, kSliceColumns));
      continue;
    }
    const uint32_t most_keys =
        std::min<uint32_t>(kStagedPerThread << part.team_bits, kMostKeysInTurn);
    const uint64_t row_keys = std::max<uint64_t>(DivideUp(part.keys, rows), 1);
    part.turns = TurnsFor(threads, multiprocessors,
                          std::clamp<uint32_t>(most_keys / row_keys, 1, kMostRowsInTurn));
    plan.Add(i, DivideUp(rows, (kBlockThreads >> part.team_bits) * part.turns));
  }
  args.blocks = packer.Add(plan);
  args.long_bag_blocks = packer.Add(long_bags);
  args.parts = packer.Add(parts);
}

cudaError_t LaunchForward(const ForwardArgs& args, cudaStream_t stream) {
  const cudaError_t error = Launch(args.has_halves ? LongBagsKernel<true> : LongBagsKernel<false>,
                                   args.long_bag_blocks.blocks, stream, args);
  if (error != cudaSuccess) return error;
  return Launch(args.has_halves ? ForwardKernel<true> : ForwardKernel<false>, args.blocks.blocks,
                stream, args);
}

}  // namespace hotrow::gpu::train
