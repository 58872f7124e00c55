// What the kernels of training share: finding a thread's job, and reading and writing rows
// of any dim and alignment four values at a time.

#ifndef HOTROW_CLIENT_CUDA_TRAIN_QUADS_CUH_
#define HOTROW_CLIENT_CUDA_TRAIN_QUADS_CUH_

#include <cfloat>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "client/cuda/caller_values.cuh"
#include "client/cuda/kernel_support.cuh"
#include "client/cuda/train/jobs.h"
#include "common/row_codec.h"

namespace hotrow::gpu::train {

// The last of `count` indices whose `start` is at most `value`, or else 0.
template <typename Start>
__device__ __forceinline__ uint32_t LastAtMost(uint32_t count, uint64_t value, Start start) {
  uint32_t last = 0;
  for (; count > 1; count -= count / 2) {
    if (static_cast<uint64_t>(start(last + count / 2)) <= value) last += count / 2;
  }
  return last;
}

template <typename Job>
__device__ __forceinline__ const Job* JobOf(const Jobs<Job>& jobs, uint64_t thread) {
  return jobs.list + LastAtMost(jobs.count, thread,
                                [&](uint32_t i) { return Load(&jobs.list[i].first_thread); });
}

// A thread's place among the teams of its job.
struct Team {
  __device__ Team(uint64_t thread_in_job, uint32_t bits)
      : index(static_cast<uint32_t>(thread_in_job >> bits)),
        size(1U << bits),
        lane(static_cast<uint32_t>(thread_in_job) & (size - 1)) {}

  uint32_t index;
  uint32_t size;
  uint32_t lane;
};

// Values that a row does not have are 0.
struct Quad {
  float v[kQuad];
};

__device__ __forceinline__ uint32_t Least(uint32_t a, uint32_t b) { return a < b ? a : b; }

// How many values a row has in the quad that starts at `column`.
template <typename Size>
__device__ __forceinline__ uint32_t WidthAt(Size column, std::common_type_t<Size> dim) {
  if (column >= dim) return 0;
  return dim - column < kQuad ? static_cast<uint32_t>(dim - column) : kQuad;
}

__device__ __forceinline__ bool IsFinite(float value) { return fabsf(value) <= FLT_MAX; }

__device__ __forceinline__ bool IsFinite(const Quad& quad, uint32_t width) {
  bool finite = true;
#pragma unroll
  for (uint32_t i = 0; i < kQuad; ++i) finite &= i >= width || IsFinite(quad.v[i]);
  return finite;
}

__device__ __forceinline__ Quad Divided(Quad quad, float divisor) {
  if (divisor == 1) return quad;
#pragma unroll
  for (float& value : quad.v) value /= divisor;
  return quad;
}

enum class Caching : uint8_t { kNormal, kPastL1, kStreaming };

template <Caching kCaching, typename T>
__device__ __forceinline__ T LoadAs(const float* from) {
  const T* const item = reinterpret_cast<const T*>(from);
  if constexpr (kCaching == Caching::kPastL1) return LoadPastL1(item);
  if constexpr (kCaching == Caching::kStreaming) return LoadStreaming(item);
  return Load(item);
}

// Reads `width` words at each of the first `count` addresses, all before any is used. The others
// count for alignment too, or the compiler would find the addresses one after another.
template <uint32_t kCount, Caching kCaching = Caching::kNormal>
__device__ __forceinline__ void LoadQuads(const float* const (&from)[kCount], uint32_t count,
                                          uint32_t width, Quad (&quads)[kCount]) {
  uintptr_t address_bits = 0;
#pragma unroll
  for (uint32_t i = 0; i < kCount; ++i) {
    address_bits |= reinterpret_cast<uintptr_t>(from[i]);
    quads[i] = {};
  }
  if (width == kQuad && address_bits % sizeof(float4) == 0) {
#pragma unroll
    for (uint32_t i = 0; i < kCount; ++i) {
      if (i >= count) continue;
      const float4 all = LoadAs<kCaching, float4>(from[i]);
      quads[i] = {{all.x, all.y, all.z, all.w}};
    }
    return;
  }
#pragma unroll
  for (uint32_t i = 0; i < kCount; ++i) {
#pragma unroll
    for (uint32_t j = 0; j < kQuad; ++j) {
      if (i < count && j < width) quads[i].v[j] = LoadAs<kCaching, float>(from[i] + j);
    }
  }
}

// With kWhole, the caller knows that `width` is 0 or kQuad and that the address is aligned.
template <Caching kCaching = Caching::kNormal, bool kWhole = false>
__device__ __forceinline__ Quad LoadQuad(const float* from, uint32_t width) {
  if constexpr (kWhole) {
    const float4 all = width != 0 ? LoadAs<kCaching, float4>(from) : float4{};
    return {{all.x, all.y, all.z, all.w}};
  } else {
    Quad quad[1];
    LoadQuads<1, kCaching>({from}, 1, width, quad);
    return quad[0];
  }
}

template <Caching kCaching = Caching::kNormal, bool kWhole = false>
__device__ __forceinline__ void StoreQuad(float* to, uint32_t width, const Quad& quad) {
  if (kWhole ? width != 0
             : width == kQuad && reinterpret_cast<uintptr_t>(to) % sizeof(float4) == 0) {
    const float4 all = {quad.v[0], quad.v[1], quad.v[2], quad.v[3]};
    if constexpr (kCaching == Caching::kStreaming) {
      StoreStreaming(reinterpret_cast<float4*>(to), all);
    } else {
      Store(reinterpret_cast<float4*>(to), all);
    }
  } else if constexpr (!kWhole) {
#pragma unroll
    for (uint32_t i = 0; i < kQuad; ++i) {
      if (i < width) Store(to + i, quad.v[i]);
    }
  }
}

__device__ __forceinline__ Quad WordsIn(uint2 pairs) {
  Quad words = {};
  memcpy(words.v, &pairs, sizeof pairs);
  return words;
}

// The words of a whole quad of gradients, whose row is aligned for that. A `width` of 0 reads none.
template <Caching kCaching>
__device__ __forceinline__ Quad LoadWholeQuad(Dtype dtype, const float* row, uint32_t column,
                                              uint32_t width = kQuad) {
  if (dtype == Dtype::kFp32) return LoadQuad<kCaching, true>(row + column, width);
  return WordsIn(width != 0 ? LoadAs<kCaching, uint2>(row + column / 2) : uint2{});
}

// As Unpacked, for a caller's values, which may not be finite.
__device__ __forceinline__ Quad Widened(Dtype dtype, const Quad& words) {
  if (dtype == Dtype::kFp32) return words;
  Quad values;
#pragma unroll
  for (uint32_t i = 0; i < kQuad; ++i) {
    values.v[i] = FromHalves(dtype, row_codec::BitsOf(words.v[i / 2]), i);
  }
  return values;
}

// LoadQuad and StoreQuad for a caller's array of any dtype, in which a quad may begin at any value.

__device__ __forceinline__ Quad LoadGivenQuad(Dtype dtype, const void* from, uint32_t width) {
  if (dtype == Dtype::kFp32) return LoadQuad(static_cast<const float*>(from), width);
  uint2 pairs = {};
  if (width == kQuad && reinterpret_cast<uintptr_t>(from) % sizeof(uint2) == 0) {
    pairs = Load(static_cast<const uint2*>(from));
  } else {
#pragma unroll
    for (uint32_t i = 0; i < kQuad; ++i) {
      const uint32_t half = i < width ? Load(static_cast<const uint16_t*>(from) + i) : 0;
      (i < 2 ? pairs.x : pairs.y) |= half << 16 * (i % 2);
    }
  }
  return Widened(dtype, WordsIn(pairs));
}

template <Caching kCaching>
__device__ __forceinline__ void StoreGivenQuad(Dtype dtype, void* to, uint32_t width,
                                               const Quad& quad) {
  if (dtype == Dtype::kFp32) return StoreQuad<kCaching>(static_cast<float*>(to), width, quad);
  if (width == kQuad && reinterpret_cast<uintptr_t>(to) % sizeof(uint2) == 0) {
    return StoreValues<kCaching == Caching::kStreaming>(
        dtype, to, float4{quad.v[0], quad.v[1], quad.v[2], quad.v[3]});
  }
#pragma unroll
  for (uint32_t i = 0; i < kQuad; ++i) {
    if (i < width) StoreValues(dtype, ValueAt(dtype, to, i), quad.v[i]);
  }
}

// The words that `values` take in a packed row, which is never int8 here. A quad starts at a whole
// word, so no two threads share one.
__device__ __forceinline__ uint32_t WordsOf(Dtype dtype, uint32_t values) {
  return dtype == Dtype::kFp32 ? values : (values + 1) / 2;
}

__device__ __forceinline__ Quad Unpacked(Dtype dtype, const Quad& words) {
  if (dtype == Dtype::kFp32) return words;
  Quad values;
#pragma unroll
  for (uint32_t i = 0; i < kQuad; ++i) {
    const auto half = static_cast<uint16_t>(row_codec::BitsOf(words.v[i / 2]) >> 16 * (i % 2));
    values.v[i] = dtype == Dtype::kFp16 ? row_codec::FromFp16(half) : row_codec::FromBf16(half);
  }
  return values;
}

// The keys of a bag, counted from the first of its part. The offsets must have been checked.
struct BagKeys {
  __device__ BagKeys(const int64_t* offsets, uint32_t bags, uint32_t keys, uint32_t bag)
      : begin(static_cast<uint32_t>(Load(offsets + bag))),
        end(bag + 1 < bags ? static_cast<uint32_t>(Load(offsets + bag + 1)) : keys) {}

  __device__ float mean_divisor() const {
    return begin < end ? static_cast<float>(end - begin) : 1;
  }

  uint32_t begin;
  uint32_t end;
};

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_QUADS_CUH_
