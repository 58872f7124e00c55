#ifndef HOTROW_CLIENT_CUDA_LENGTHS_CUH_
#define HOTROW_CLIENT_CUDA_LENGTHS_CUH_

#include <cstdint>

#include "client/cuda/caller_values.cuh"
#include "client/cuda/lengths.h"

namespace hotrow::gpu {

// A caller's lengths. Wrong ones may wrap around as they are added, and so are unsigned here.
struct GivenLengths {
  // 0 beyond the last bag.
  __device__ __forceinline__ uint64_t Of(uint64_t bag) const {
    return bag < bags ? LoadInteger(lengths, is_int32, bag) : 0;
  }

  const void* lengths;
  bool is_int32;
  uint64_t bags;
  uint64_t* tile_sums;  // May be null.
};

// Adds up lengths, for shared memory. The whole block must call each method.
class LengthSums {
 public:
  // Sets one of the `tile_sums`, for a later launch.
  __device__ __forceinline__ void SumTile(const GivenLengths& given, uint64_t tile) {
    uint64_t own = 0;
#pragma unroll
    for (uint32_t i = threadIdx.x; i < kTileLengths; i += kBlockThreads) {
      own += given.Of(tile * kTileLengths + i);
    }
    uint64_t total = 0;
    Scan(own, total);
    if (threadIdx.x == 0) Store(given.tile_sums + tile, total);
  }

  // The keys of all bags before `bag`, which is the same for the whole block.
  __device__ __forceinline__ uint64_t KeysBefore(const GivenLengths& given, uint64_t bag) {
    const uint64_t tiles = given.tile_sums == nullptr ? 0 : bag / kTileLengths;
    const uint64_t first = tiles * kTileLengths;
    const uint64_t own = ShareOf<uint64_t>(given.tile_sums, 0, tiles) +
                         (given.is_int32 ? ShareOf<int32_t>(given.lengths, first, bag)
                                         : ShareOf<int64_t>(given.lengths, first, bag));
    uint64_t total = 0;
    Scan(own, total);
    return total;
  }

  // Gives `total` plus the values of the threads before this one, and adds those of all to `total`.
  __device__ __forceinline__ uint64_t Scan(uint64_t value, uint64_t& total) {
    const uint32_t lane = threadIdx.x % kWarpThreads;
    const uint32_t warp = threadIdx.x / kWarpThreads;
    uint64_t sum = value;
#pragma unroll
    for (uint32_t distance = 1; distance < kWarpThreads; distance *= 2) {
      const uint32_t from = (lane - distance) % kWarpThreads;
      const uint64_t low = __shfl_sync(kWholeWarp, static_cast<uint32_t>(sum), from);
      const uint64_t high = __shfl_sync(kWholeWarp, static_cast<uint32_t>(sum >> 32), from);
      if (lane >= distance) sum += high << 32 | low;
    }
    __syncthreads();  // All have read the last scan's.
    if (lane == kWarpThreads - 1) by_warp_[warp] = sum;
    __syncthreads();
    uint64_t before = total + sum - value;
#pragma unroll
    for (uint32_t other = 0; other < kWarps; ++other) {
      if (other < warp) before += by_warp_[other];
      total += by_warp_[other];
    }
    return before;
  }

 private:
  static constexpr uint32_t kWarps = kBlockThreads / kWarpThreads;

  // This thread's share of the sum of items [first, end).
  template <typename Item>
  __device__ __forceinline__ static uint64_t ShareOf(const void* items, uint64_t first,
                                                     uint64_t end) {
    uint64_t sum = 0;
#pragma unroll 4
    for (uint64_t i = first + threadIdx.x; i < end; i += kBlockThreads) {
      sum += Load(static_cast<const Item*>(items) + i);
    }
    return sum;
  }

  uint64_t by_warp_[kWarps];
};

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_LENGTHS_CUH_
