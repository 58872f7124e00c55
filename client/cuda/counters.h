// Handing counts from kernels to the host.

#ifndef HOTROW_CLIENT_CUDA_COUNTERS_H_
#define HOTROW_CLIENT_CUDA_COUNTERS_H_

#include <cuda_runtime_api.h>

#include <cstdint>

namespace hotrow::gpu {

cudaError_t PreloadCounterKernels();

// Moves `count` words from device memory to pinned memory and leaves zeros for the next use. A
// kernel does both in one step, and does not queue behind the application's copies as a copy would.
cudaError_t LaunchReportWords(uint32_t* device, uint32_t* pinned, uint32_t count,
                              cudaStream_t stream);

// The same for `count` structs of uint32_t counters.
template <typename Counters>
cudaError_t LaunchReport(Counters* device, Counters* pinned, cudaStream_t stream,
                         uint32_t count = 1) {
  return LaunchReportWords(reinterpret_cast<uint32_t*>(device), reinterpret_cast<uint32_t*>(pinned),
                           count * sizeof(Counters) / sizeof(uint32_t), stream);
}

// Sets a word in pinned memory to 1. A host that sees that also sees the stream's earlier writes.
cudaError_t LaunchSignal(uint32_t* pinned, cudaStream_t stream);

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_COUNTERS_H_
