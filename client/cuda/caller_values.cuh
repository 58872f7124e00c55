// How kernels read and write a caller's arrays, whose types only the running program knows.
//
// A kernel that writes results is compiled twice: with kHalves for any dtype, and without for fp32
// alone, which so pays nothing for the others.

#ifndef HOTROW_CLIENT_CUDA_CALLER_VALUES_CUH_
#define HOTROW_CLIENT_CUDA_CALLER_VALUES_CUH_

#include <cstdint>

#include "client/cache/halves.h"
#include "client/cuda/kernel_support.cuh"

namespace hotrow::gpu {

template <bool kHalves>
__device__ __forceinline__ Dtype KnownDtype(Dtype dtype) {
  return kHalves ? dtype : Dtype::kFp32;
}

__device__ __forceinline__ uint32_t ValueBytes(Dtype dtype) {
  return dtype == Dtype::kFp32 ? sizeof(float) : sizeof(uint16_t);
}

__device__ __forceinline__ void* ValueAt(Dtype dtype, void* values, uint64_t index) {
  return static_cast<char*>(values) + index * ValueBytes(dtype);
}

__device__ __forceinline__ const void* ValueAt(Dtype dtype, const void* values, uint64_t index) {
  return static_cast<const char*>(values) + index * ValueBytes(dtype);
}

// With the bits of internal::ToHalf, the first in the low half.
__device__ __forceinline__ uint32_t ToHalves(Dtype dtype, float first, float second) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  uint32_t pair;
  if (dtype == Dtype::kFp16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  }
  return pair;
#else
  return internal::ToHalf(dtype, first) | uint32_t{internal::ToHalf(dtype, second)} << 16;
#endif
}

// Of the low half of `pair` if `index` is even, and else of the high.
__device__ __forceinline__ float FromHalves(Dtype dtype, uint32_t pair, uint32_t index) {
  const auto half = static_cast<uint16_t>(pair >> 16 * (index % 2));
#ifdef __CUDA_ARCH__
  if (dtype == Dtype::kFp16) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return value;
  }
#endif
  return internal::FromHalf(dtype, half);
}

// Writes one value, or four at an address that is aligned for them, with one access.
template <bool kStreaming = false, typename Piece>
__device__ __forceinline__ void StoreValues(Dtype dtype, void* to, Piece values) {
  const auto store = [&](auto bits) {
    if constexpr (kStreaming) {
      StoreStreaming(static_cast<decltype(bits)*>(to), bits);
    } else {
      Store(static_cast<decltype(bits)*>(to), bits);
    }
  };
  if (dtype == Dtype::kFp32) {
    store(values);
  } else if constexpr (sizeof(Piece) == sizeof(float)) {
    store(static_cast<uint16_t>(ToHalves(dtype, values, 0)));
  } else {
    store(uint2{ToHalves(dtype, values.x, values.y), ToHalves(dtype, values.z, values.w)});
  }
}

// A key or an offset.
__device__ __forceinline__ int64_t LoadInteger(const void* integers, bool is_int32,
                                               uint64_t index) {
  return is_int32 ? Load(static_cast<const int32_t*>(integers) + index)
                  : Load(static_cast<const int64_t*>(integers) + index);
}

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_CALLER_VALUES_CUH_
