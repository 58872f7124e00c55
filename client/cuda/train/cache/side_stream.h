#ifndef HOTROW_CLIENT_CUDA_TRAIN_CACHE_SIDE_STREAM_H_
#define HOTROW_CLIENT_CUDA_TRAIN_CACHE_SIDE_STREAM_H_

#include <cstdint>
#include <span>

#include "client/cuda/runtime.h"
#include "client/cuda/train/cache/records.h"
#include "client/train/train_device.h"

namespace hotrow::gpu::train {

// The stream on which a cache's rows come and go. The host counts rows and slots, and kernels
// choose which, so after work has failed the two may disagree, and all that follows fails too. For
// the same reason waits have no deadline: the trainer's calls have their own. Not thread-safe.
class SideStream {
 public:
  struct Counted {
    Tally totals;
    std::span<const uint32_t> by_size[2];  // Valid until the next count.
  };

  explicit SideStream(internal::TrainDevice& device) : device_(device) {}
  absl::Status Open(uint32_t size_count);

  cudaStream_t get() const { return static_cast<cudaStream_t>(device_.side_stream()); }
  const absl::Status& failure() const { return failure_; }
  absl::Status Check(const absl::Status& status) {
    failure_.Update(status);
    return failure_;
  }

  template <typename Kernel>
  absl::Status Run(const Kernel& kernel) {
    return RunOn(get(), kernel);
  }
  template <typename Kernel>
  absl::Status RunOn(cudaStream_t stream, const Kernel& kernel) {
    return failure_.ok() ? Check(CudaStatus(Queue(kernel, stream), "manage cached rows"))
                         : failure_;
  }

  // As TrainDevice::Copy.
  template <typename T>
  absl::Status Copy(T* to, const void* from, size_t count) {
    return CopyBytes(static_cast<void*>(to), from, count * sizeof(T));
  }

  absl::Status Wait();

  TallyView tally() const { return {totals_.data(), by_size_.data()}; }
  absl::Status RestartTally();
  // Waits for what kernels have counted since the tally was started, and starts it again.
  absl::StatusOr<Counted> Count();

 private:
  absl::Status CopyBytes(void* to, const void* from, size_t bytes);

  internal::TrainDevice& device_;
  absl::Status failure_;
  uint32_t size_count_ = 0;
  DeviceBuffer<Tally> totals_;
  DeviceBuffer<uint32_t> by_size_;
  PinnedBuffer<Tally> reported_totals_;
  PinnedBuffer<uint32_t> reported_by_size_;
  Event end_;
};

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_CACHE_SIDE_STREAM_H_
