#define CCCL_DISABLE_NVTX
#include <cub/device/device_radix_sort.cuh>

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
  return cub::DeviceRadixSort::SortPairs(nullptr, bytes, none, none, none, none, count);
}

cudaError_t SortPairs(Pairs from, Pairs to, uint32_t count, int bits, PrimitiveScratch scratch,
                      cudaStream_t stream) {
  ForgetLastError();
  return cub::DeviceRadixSort::SortPairs(scratch.data, scratch.bytes, from.keys, to.keys,
                                         from.values, to.values, count, 0, bits, stream);
}

}  // namespace hotrow::gpu::train
