// How a kernel reads its parcel.

#ifndef HOTROW_CLIENT_CUDA_TRAIN_PARCEL_CUH_
#define HOTROW_CLIENT_CUDA_TRAIN_PARCEL_CUH_

#include "client/cuda/train/parcel.h"
#include "client/cuda/train/quads.cuh"

namespace hotrow::gpu::train {

template <typename T>
__device__ __forceinline__ T Unpack(const Parcel& parcel, Packed<T> list, uint32_t index) {
  constexpr uint32_t kWords = sizeof(T) / sizeof(uint32_t);
  const uint32_t first = list.word + index * kWords;
  uint32_t words[kWords];
  if (parcel.uploaded != nullptr) {
#pragma unroll
    for (uint32_t i = 0; i < kWords; ++i) words[i] = Load(parcel.uploaded + first + i);
  } else {
#pragma unroll
    for (uint32_t i = 0; i < kWords; ++i) words[i] = parcel.held[first + i];
  }
  T item;
  memcpy(&item, words, sizeof item);
  return item;
}

struct BlockInJob {
  uint32_t job;
  uint32_t block;
};

__device__ __forceinline__ BlockInJob FindBlock(const Parcel& parcel, const BlockMap& map) {
  const auto range = [&](uint32_t i) { return Unpack(parcel, map.ranges, i); };
  const BlockRange found = range(
      LastAtMost(map.range_count, blockIdx.x, [&](uint32_t i) { return range(i).first_block; }));
  return {found.job, blockIdx.x - found.first_block};
}

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_PARCEL_CUH_
