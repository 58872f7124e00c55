#define CCCL_DISABLE_NVTX
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "client/cuda/train/primitives.h"

namespace hotrow::gpu::train {
namespace {

// CUB clears the thread's last error in any case, but would also return it as its own.
void ForgetLastError() { cudaGetLastError(); }

}  // namespace

cudaError_t PrimitiveScratchBytes(uint32_t count, size_t& bytes) {
  ForgetLastError();
  // Given no scratch memory, CUB only says how much it needs. A sort needs most for all bits.
  uint32_t* const none = nullptr;
  size_t to_sort = 0;
  cudaError_t error = cub::DeviceScan::ExclusiveSum(nullptr, bytes, none, none, count);
  if (error == cudaSuccess) {
    error = cub::DeviceRadixSort::SortPairs(nullptr, to_sort, none, none, none, none, count);
  }
  if (to_sort > bytes) bytes = to_sort;
  return error;
}

cudaError_t ExclusiveSum(uint32_t* values, uint32_t count, PrimitiveScratch scratch,
                         cudaStream_t stream) {
  ForgetLastError();
  return cub::DeviceScan::ExclusiveSum(scratch.data, scratch.bytes, values, values, count, stream);
}

cudaError_t SortPairs(Pairs from, Pairs to, uint32_t count, int bits, PrimitiveScratch scratch,
                      cudaStream_t stream) {
  ForgetLastError();
  return cub::DeviceRadixSort::SortPairs(scratch.data, scratch.bytes, from.keys, to.keys,
                                         from.values, to.values, count, 0, bits, stream);
}

}  // namespace hotrow::gpu::train
