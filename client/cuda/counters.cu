#include "client/cuda/counters.h"
#include "client/cuda/kernel_support.cuh"

namespace hotrow::gpu {
namespace {

struct ReportArgs {
  uint32_t* device;
  uint32_t* pinned;
  uint32_t count;
};

HOTROW_KERNEL ReportKernel(const ReportArgs args) {
  const uint64_t i = ThreadInGrid();
  if (i >= args.count) return;
  Store(args.pinned + i, Load(args.device + i));
  Store(args.device + i, 0U);
}

HOTROW_KERNEL SignalKernel(uint32_t* pinned) {
  if (threadIdx.x != 0) return;
  FenceSystem();
  StoreForHost(pinned, 1);
}

}  // namespace

cudaError_t PreloadCounterKernels() { return Preload(ReportKernel, SignalKernel); }

cudaError_t LaunchSignal(uint32_t* pinned, cudaStream_t stream) {
  return Launch(SignalKernel, 1, stream, pinned);
}

cudaError_t LaunchReportWords(uint32_t* device, uint32_t* pinned, uint32_t count,
                              cudaStream_t stream) {
  return Launch(ReportKernel, BlocksFor(count), stream, ReportArgs{device, pinned, count});
}

}  // namespace hotrow::gpu
