// Weighted sums of scattered rows, in order. Finding a row takes a chain of loads, so threads first
// find many side by side and stage them in shared memory, and then read several rows at once.

#ifndef HOTROW_CLIENT_CUDA_TRAIN_ADDENDS_CUH_
#define HOTROW_CLIENT_CUDA_TRAIN_ADDENDS_CUH_

#include "client/cuda/train/quads.cuh"

namespace hotrow::gpu::train {

struct alignas(16) Addend {
  const float* row;
  float weight;
  float divisor;
};

inline constexpr uint32_t kStagedPerBlock = kBlockThreads * kStagedPerThread;

// What some addends have in common.
struct AddendKind {
  Dtype dtype = Dtype::kFp32;
  bool aligned = false;    // Their rows are whole quads at multiples of 16 bytes.
  bool divided = false;    // By their divisors, before they are weighed.
  bool read_once = false;  // So they need not stay in the caches.
  // That of gradients. Those in 16 bits are aligned, to 8 bytes, and not divided.
  Dtype given = Dtype::kFp32;
};

// `taint` becomes NaN if a value is not finite.
__device__ __forceinline__ void AddWeighed(float weight, const Quad& values, Quad& sum,
                                           float& taint) {
#pragma unroll
  for (uint32_t i = 0; i < kQuad; ++i) {
    sum.v[i] += weight * values.v[i];
    taint = fmaf(values.v[i], 0, taint);
  }
}

// A thread's share of a sum, from +0.
class RunningSum {
 public:
  __device__ RunningSum(uint32_t column, uint32_t width) : column_(column), width_(width) {}

  __device__ const Quad& sum() const { return sum_; }
  __device__ float taint() const { return taint_; }  // NaN once a value has not been finite.

  // Adds some of `count` addends, at most kInFlight, and returns how many. The common kind needs so
  // few registers that it can have more in flight.
  template <uint32_t kInFlight, Caching kCaching>
  __device__ __forceinline__ uint32_t Add(const Addend* addends, uint32_t count, AddendKind kind) {
    if (kind.dtype != Dtype::kFp32 || kind.divided || !kind.aligned) {
      return AddAny<(kInFlight < kAnyInFlight ? kInFlight : kAnyInFlight), kCaching>(
          addends, count, kind.dtype, kind.divided);
    }
    if (width_ == 0) return count;
    if (count < kInFlight) return AddAligned<kInFlight, kCaching>(addends, count, kind.given);
    return kind.read_once
               ? AddAligned<kInFlight, Caching::kStreaming>(addends, kInFlight, kind.given)
               : AddAligned<kInFlight, kCaching>(addends, kInFlight, kind.given);
  }

 private:
  static constexpr uint32_t kAnyInFlight = 4;

  template <uint32_t kInFlight, Caching kCaching>
  __device__ __forceinline__ uint32_t AddAligned(const Addend* addends, uint32_t count,
                                                 Dtype given) {
    Quad words[kInFlight] = {};
#pragma unroll
    for (uint32_t i = 0; i < kInFlight; ++i) {
      if (i < count) words[i] = LoadWholeQuad<kCaching>(given, addends[i].row, column_);
    }
#pragma unroll
    for (uint32_t i = 0; i < kInFlight; ++i) {
      if (i >= count) break;
      AddWeighed(addends[i].weight, Widened(given, words[i]), sum_, taint_);
    }
    return count;
  }

  template <uint32_t kInFlight, Caching kCaching>
  __device__ __forceinline__ uint32_t AddAny(const Addend* addends, uint32_t count, Dtype dtype,
                                             bool divides) {
    const float* from[kInFlight];
#pragma unroll
    for (uint32_t i = 0; i < kInFlight; ++i) {
      from[i] = i < count ? addends[i].row + WordsOf(dtype, column_) : nullptr;
    }
    Quad words[kInFlight];
    LoadQuads<kInFlight, kCaching>(from, count, WordsOf(dtype, width_), words);
#pragma unroll
    for (uint32_t i = 0; i < kInFlight; ++i) {
      if (i >= count) break;
      const Quad values = Unpacked(dtype, words[i]);
      AddWeighed(addends[i].weight, divides ? Divided(values, addends[i].divisor) : values, sum_,
                 taint_);
    }
    return Least(count, kInFlight);
  }

  const uint32_t column_;
  const uint32_t width_;
  Quad sum_ = {};
  float taint_ = 0;
};

// A team's staged stretch of a list of addends. The whole warp must make each call.
class AddendWindow {
 public:
  __device__ AddendWindow(Addend (&of_block)[kStagedPerBlock], const Team& team)
      : staged_(of_block + (threadIdx.x - team.lane) * kStagedPerThread), team_(team) {}

  // Calls `add(addends, count)` for those from `begin` to `end`, until it has taken them all, and
  // may stage them as far as `limit`. The one at `at` is `resolve(at, fetch(at))`.
  template <typename Fetch, typename Resolve, typename Add>
  __device__ __forceinline__ void Visit(uint32_t begin, uint32_t end, uint32_t limit, Fetch fetch,
                                        Resolve resolve, Add add) {
#pragma unroll 1
    for (uint32_t at = begin; __any_sync(kWholeWarp, at < end);) {
      if (__any_sync(kWholeWarp, at < end && at - first_ >= count_)) {
        Stage(at, limit, fetch, resolve);
      }
      const uint32_t stop = at < end ? Least(end, first_ + count_) : at;
#pragma unroll 1
      while (at < stop) at += add(staged_ + (at - first_), stop - at);
    }
  }

  // Whether the rows that the warp has staged are all at multiples of 16 bytes.
  __device__ bool aligned() const { return aligned_; }

 private:
  template <typename Fetch, typename Resolve>
  __device__ __forceinline__ void Stage(uint32_t first, uint32_t limit, Fetch fetch,
                                        Resolve resolve) {
    first_ = first;
    count_ = Least(limit - first, team_.size * kStagedPerThread);
    uint32_t fetched[kStagedPerThread];
#pragma unroll
    for (uint32_t i = 0; i < kStagedPerThread; ++i) {
      const uint32_t place = i * team_.size + team_.lane;
      fetched[i] = place < count_ ? fetch(first + place) : 0;
    }
    Addend addends[kStagedPerThread] = {};
#pragma unroll
    for (uint32_t i = 0; i < kStagedPerThread; ++i) {
      const uint32_t place = i * team_.size + team_.lane;
      if (place < count_) addends[i] = resolve(first + place, fetched[i]);
    }
    uintptr_t address_bits = 0;
#pragma unroll
    for (const Addend& addend : addends) address_bits |= reinterpret_cast<uintptr_t>(addend.row);
    aligned_ = !__any_sync(kWholeWarp, address_bits % sizeof(float4) != 0);
    __syncwarp();
#pragma unroll
    for (uint32_t i = 0; i < kStagedPerThread; ++i) {
      const uint32_t place = i * team_.size + team_.lane;
      if (place < count_) staged_[place] = addends[i];
    }
    __syncwarp();
  }

  Addend* const staged_;
  const Team team_;
  uint32_t first_ = 0;
  uint32_t count_ = 0;
  bool aligned_ = false;
};

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_ADDENDS_CUH_
