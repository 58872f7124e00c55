// All that kernels need from the hardware: launches, memory accesses, atomics and barriers.
//
// Kernels reach global memory only through these functions, never through a bare pointer. That
// states the ordering of each access, and lets the test emulator check and interleave them.

#ifndef HOTROW_CLIENT_CUDA_KERNEL_SUPPORT_CUH_
#define HOTROW_CLIENT_CUDA_KERNEL_SUPPORT_CUH_

#include <cuda_runtime_api.h>

#include <cstdint>

namespace hotrow::gpu {

inline constexpr uint32_t kWarpThreads = 32;
inline constexpr uint32_t kWholeWarp = 0xffffffff;
inline constexpr uint32_t kBlockThreads = 128;

// Blocks for `count` items at `per_block` each.
inline uint32_t BlocksFor(uint64_t count, uint32_t per_block = kBlockThreads) {
  return static_cast<uint32_t>((count + per_block - 1) / per_block);
}

}  // namespace hotrow::gpu

#ifdef HOTROW_EMULATED_CUDA
#include "tests/emulator/kernel_support.h"
#else

// Declares a kernel. Room for eight blocks on a multiprocessor allows 64 registers a thread; left
// to itself, ptxas spills to reach 32.
#define HOTROW_KERNEL HOTROW_LARGE_KERNEL(HOTROW_KERNEL_BLOCKS)
#ifndef HOTROW_KERNEL_BLOCKS
#define HOTROW_KERNEL_BLOCKS 8
#endif

// For one that needs more registers, and so leaves room for fewer blocks.
#define HOTROW_LARGE_KERNEL(blocks) \
  __global__ void __launch_bounds__(::hotrow::gpu::kBlockThreads, (blocks)-HOTROW_FEWER_BLOCKS)

// From sm_100 on, the same kernels need a few more registers.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 1000
#define HOTROW_FEWER_BLOCKS 1
#else
#define HOTROW_FEWER_BLOCKS 0
#endif

namespace hotrow::gpu {

// The block's one uninitialised T in shared memory.
template <typename T>
__device__ __forceinline__ T& Shared() {
  __shared__ T value;
  return value;
}

// For memory that no other running thread writes.
template <typename T>
__device__ __forceinline__ T Load(const T* from) {
  return *from;
}

// For memory that no other running thread uses.
template <typename T>
__device__ __forceinline__ void Store(T* to, T value) {
  *to = value;
}

// Reads from L2, where the GPU is coherent. L1 may hold what a slot contained before its reuse.
template <typename T>
__device__ __forceinline__ T LoadPastL1(const T* from) {
  return __ldcg(from);
}

// As Load and Store, for memory that will not be used again soon, and so leaves the caches first.

template <typename T>
__device__ __forceinline__ T LoadStreaming(const T* from) {
  return __ldcs(from);
}

template <typename T>
__device__ __forceinline__ void StoreStreaming(T* to, T value) {
  __stcs(to, value);
}

// A hint that the memory will soon be read.
__device__ __forceinline__ void PrefetchToL2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

// Relaxed accesses are atomic across the GPU, each element of a vector for itself.

__device__ __forceinline__ uint16_t LoadRelaxed(const uint16_t* from) {
  uint16_t value;
  asm volatile("ld.relaxed.gpu.u16 %0, [%1];" : "=h"(value) : "l"(from) : "memory");
  return value;
}

__device__ __forceinline__ uint32_t LoadRelaxed(const uint32_t* from) {
  uint32_t value;
  asm volatile("ld.relaxed.gpu.u32 %0, [%1];" : "=r"(value) : "l"(from) : "memory");
  return value;
}

__device__ __forceinline__ uint64_t LoadRelaxed(const uint64_t* from) {
  uint64_t value;
  asm volatile("ld.relaxed.gpu.u64 %0, [%1];" : "=l"(value) : "l"(from) : "memory");
  return value;
}

__device__ __forceinline__ ulonglong2 LoadRelaxed(const ulonglong2* from) {
  ulonglong2 value;
  asm volatile("ld.relaxed.gpu.v2.u64 {%0, %1}, [%2];"
               : "=l"(value.x), "=l"(value.y)
               : "l"(from)
               : "memory");
  return value;
}

__device__ __forceinline__ uint4 LoadRelaxed(const uint4* from) {
  uint4 value;
  asm volatile("ld.relaxed.gpu.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
               : "l"(from)
               : "memory");
  return value;
}

__device__ __forceinline__ void StoreRelaxed(uint16_t* to, uint16_t value) {
  asm volatile("st.relaxed.gpu.u16 [%0], %1;" : : "l"(to), "h"(value) : "memory");
}

__device__ __forceinline__ void StoreRelaxed(uint32_t* to, uint32_t value) {
  asm volatile("st.relaxed.gpu.u32 [%0], %1;" : : "l"(to), "r"(value) : "memory");
}

// For a word in pinned memory that the host is watching. It orders nothing.
__device__ __forceinline__ void StoreForHost(uint32_t* to, uint32_t value) {
  asm volatile("st.relaxed.sys.u32 [%0], %1;" : : "l"(to), "r"(value) : "memory");
}

// Makes this thread's next relaxed write a release, and its last relaxed read an acquire.
__device__ __forceinline__ void FenceGpu() { asm volatile("fence.acq_rel.gpu;" : : : "memory"); }
// The same, with the host among those who see it.
__device__ __forceinline__ void FenceSystem() { asm volatile("fence.acq_rel.sys;" : : : "memory"); }

__device__ __forceinline__ uint64_t LoadAcquire(const uint64_t* from) {
  uint64_t value;
  asm volatile("ld.acquire.gpu.u64 %0, [%1];" : "=l"(value) : "l"(from) : "memory");
  return value;
}

// The read-modify-writes return the value that they found.

__device__ __forceinline__ uint32_t AddRelaxed(uint32_t* to, uint32_t value) {
  return atomicAdd(to, value);
}

__device__ __forceinline__ uint64_t AddRelaxed(uint64_t* to, uint64_t value) {
  return atomicAdd(reinterpret_cast<unsigned long long*>(to), value);
}

__device__ __forceinline__ uint32_t MinRelaxed(uint32_t* to, uint32_t value) {
  return atomicMin(to, value);
}

__device__ __forceinline__ uint32_t CompareSwapRelaxed(uint32_t* to, uint32_t expected,
                                                       uint32_t value) {
  return atomicCAS(to, expected, value);
}

__device__ __forceinline__ uint64_t CompareSwapRelaxed(uint64_t* to, uint64_t expected,
                                                       uint64_t value) {
  return atomicCAS(reinterpret_cast<unsigned long long*>(to), expected, value);
}

__device__ __forceinline__ uint64_t CompareSwapRelease(uint64_t* to, uint64_t expected,
                                                       uint64_t value) {
  uint64_t found;
  asm volatile("atom.release.gpu.cas.b64 %0, [%1], %2, %3;"
               : "=l"(found)
               : "l"(to), "l"(expected), "l"(value)
               : "memory");
  return found;
}

}  // namespace hotrow::gpu

#endif  // HOTROW_EMULATED_CUDA

namespace hotrow::gpu {

// Queues `kernel` in `blocks` blocks of kBlockThreads. Does nothing if there are no blocks.
template <typename Args>
cudaError_t Launch(void (*kernel)(Args), uint32_t blocks, cudaStream_t stream, Args args) {
  if (blocks == 0) return cudaSuccess;
  void* parameters[] = {&args};
  return cudaLaunchKernel(kernel, dim3(blocks), dim3(kBlockThreads), parameters, 0, stream);
}

// Loads the kernels now. Left to the first launch, loading may wait for all work on the GPU, and
// only then would a GPU that this build has no code for come to light.
template <typename... Kernels>
cudaError_t Preload(Kernels... kernels) {
  cudaError_t error = cudaSuccess;
  cudaFuncAttributes attributes;
  const void* const addresses[] = {reinterpret_cast<const void*>(kernels)...};
  for (const void* address : addresses) {
    if (error == cudaSuccess) error = cudaFuncGetAttributes(&attributes, address);
  }
  return error;
}

__device__ __forceinline__ uint64_t ThreadInGrid() {
  return uint64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
}

// Gives each lane that `wants` one its own position in a list of `*length` items, with one atomic
// operation for the warp. The whole warp must call it.
__device__ __forceinline__ uint32_t AppendPosition(uint32_t* length, bool wants) {
  const uint32_t wanting = __ballot_sync(kWholeWarp, wants);
  if (wanting == 0) return 0;
  const uint32_t lane = threadIdx.x % kWarpThreads;
  const uint32_t first = lane == 0 ? AddRelaxed(length, __popc(wanting)) : 0;
  return __shfl_sync(kWholeWarp, first, 0) + __popc(wanting & ((1U << lane) - 1));
}

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_KERNEL_SUPPORT_CUH_
