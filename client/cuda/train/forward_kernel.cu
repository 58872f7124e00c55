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

// Neighbouring teams write neighbouring rows.
__device__ __forceinline__ void UnpackRows(const PartResult& part, uint32_t block, Dtype dtype,
                                           float* const* rows, Addend* staged) {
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
      float* to = part.result + uint64_t{first + key} * part.dim + column;
#pragma unroll
      for (uint32_t i = 0; i < kRowsInFlight; ++i, to += teams * part.dim) {
        if (i < left) StoreQuad<kResultCaching>(to, width, Unpacked(dtype, words[i]));
      }
    }
  }
}

// A team takes neighbouring bags, so it can stage the keys of several at once.
__device__ __forceinline__ void PoolBags(const PartResult& part, uint32_t block, Dtype dtype,
                                         float* const* rows, Addend (&staged)[kStagedPerBlock]) {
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
          [&](uint32_t key, uint32_t number) {
            return Addend{Load(rows + number),
                          part.weights != nullptr ? Load(part.weights + key) : 1, 1};
          },
          [&](const Addend* addends, uint32_t count) {
            return total.Add<kAddendsInFlight, Caching::kNormal>(
                addends, count, dtype, false, window.aligned() && part.dim % kQuad == 0);
          });
      if (bag >= part.bags) continue;
      const float divisor = part.mean && begin < end ? static_cast<float>(end - begin) : 1;
      StoreQuad<kResultCaching>(part.result + uint64_t{bag} * part.dim + column, width,
                                Divided(total.sum(), divisor));
    }
  }
}

struct ForwardShared {
  Addend staged[kStagedPerBlock];
  PartResult part;
};

HOTROW_KERNEL ForwardKernel(const ForwardArgs args) {
  const BlockInJob place = FindBlock(args.parcel, args.blocks);
  auto& shared = Shared<ForwardShared>();
  if (threadIdx.x == 0) shared.part = Unpack(args.parcel, args.parts, place.job);
  __syncthreads();
  const PartResult& part = shared.part;
  const auto run = [&](Dtype dtype) {
    if (part.offsets != nullptr) {
      PoolBags(part, place.block, dtype, args.rows, shared.staged);
    } else {
      UnpackRows(part, place.block, dtype, args.rows, shared.staged);
    }
  };
  if (part.dtype == Dtype::kFp32) {
    run(Dtype::kFp32);  // Compiled for itself.
  } else {
    run(part.dtype == Dtype::kFp16 ? Dtype::kFp16 : Dtype::kBf16);
  }
}

}  // namespace

cudaError_t PreloadForwardKernel() { return Preload(ForwardKernel); }

BlockPlan PlanForward(std::span<PartResult> parts, uint32_t multiprocessors) {
  uint64_t threads = 0;
  for (PartResult& part : parts) {
    const uint64_t bag_keys = part.bags != 0 ? part.keys / part.bags : 0;
    // Threads that a short row leaves idle still help to stage a long bag.
    const uint64_t stagers = std::min<uint64_t>(bag_keys / (2 * kStagedPerThread), kMostStagers);
    part.team_bits = TeamBits(std::max(DivideUp(part.dim, kQuad), stagers));
    threads += uint64_t{part.offsets != nullptr ? part.bags : part.keys} << part.team_bits;
  }
  BlockPlan plan;
  for (uint32_t i = 0; i < parts.size(); ++i) {
    PartResult& part = parts[i];
    const uint32_t rows = part.offsets != nullptr ? part.bags : part.keys;
    if (rows == 0) continue;
    const uint32_t most_keys =
        std::min<uint32_t>(kStagedPerThread << part.team_bits, kMostKeysInTurn);
    const uint64_t row_keys = std::max<uint64_t>(DivideUp(part.keys, rows), 1);
    part.turns = TurnsFor(threads, multiprocessors,
                          std::clamp<uint32_t>(most_keys / row_keys, 1, kMostRowsInTurn));
    plan.Add(i, DivideUp(rows, (kBlockThreads >> part.team_bits) * part.turns));
  }
  return plan;
}

cudaError_t LaunchForward(const ForwardArgs& args, cudaStream_t stream) {
  return Launch(ForwardKernel, args.blocks.blocks, stream, args);
}

}  // namespace hotrow::gpu::train
