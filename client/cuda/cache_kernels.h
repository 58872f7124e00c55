#ifndef HOTROW_CLIENT_CUDA_CACHE_KERNELS_H_
#define HOTROW_CLIENT_CUDA_CACHE_KERNELS_H_

#include "client/cuda/counters.h"
#include "client/cuda/fill_kernel.h"
#include "client/cuda/lookup_kernels.h"
#include "client/cuda/update_kernels.h"

namespace hotrow::gpu {

// All those of a serving cache, on the current GPU.
inline cudaError_t PreloadCacheKernels() {
  cudaError_t error = PreloadCounterKernels();
  if (error == cudaSuccess) error = PreloadLookupKernels();
  if (error == cudaSuccess) error = PreloadFillKernel();
  return error == cudaSuccess ? PreloadUpdateKernels() : error;
}

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_CACHE_KERNELS_H_
