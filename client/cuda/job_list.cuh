#ifndef HOTROW_CLIENT_CUDA_JOB_LIST_CUH_
#define HOTROW_CLIENT_CUDA_JOB_LIST_CUH_

#include <cstdint>

#include "client/cuda/job_list.h"
#include "client/cuda/kernel_support.cuh"

namespace hotrow::gpu {

// A block's job, for shared memory.
template <typename Job>
struct BlockJob {
  // The whole block must call it.
  __device__ __forceinline__ void Take(const JobList<Job>& list) {
    if (list.uploaded != nullptr) {
      const auto* const ends = reinterpret_cast<const uint32_t*>(list.uploaded + list.count);
      for (uint32_t i = threadIdx.x; i < list.count; i += kBlockThreads) {
        const uint32_t first = i == 0 ? 0 : Load(ends + i - 1);
        const uint32_t end = Load(ends + i);
        if (first <= blockIdx.x && blockIdx.x < end) *this = {Load(list.uploaded + i), i, first};
      }
    } else if (threadIdx.x == 0) {
      uint32_t i = 0;
#pragma unroll
      for (const uint32_t end : list.ends) i += end <= blockIdx.x ? 1 : 0;
      *this = {list.jobs[i], i, i == 0 ? 0 : list.ends[i - 1]};
    }
    __syncthreads();
  }

  // Counted from the job's first.
  __device__ uint32_t block() const { return blockIdx.x - first_block; }

  Job job;
  uint32_t index;  // In the list.
  uint32_t first_block;
};

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_JOB_LIST_CUH_
