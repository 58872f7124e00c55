#ifndef HOTROW_CLIENT_CUDA_TRAIN_BUFFERS_H_
#define HOTROW_CLIENT_CUDA_TRAIN_BUFFERS_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "client/cuda/train/cuda_batch.h"
#include "common/mutex.h"

namespace hotrow::gpu::train {

// Makes a TrainDevice's buffers, and outlives them. Thread-safe.
class Buffers {
 public:
  explicit Buffers(Context& context) : context_(context) {}
  ~Buffers() { FreeRetired(); }

  absl::StatusOr<std::unique_ptr<internal::Buffer>> Allocate(internal::Memory memory,
                                                             size_t floats);

  // From now on, the memory of a buffer that is destroyed is retired.
  void PutOffFrees();
  void FreeRetired();

  // Tells staging memory from the user's pinned memory, which CUDA cannot.
  bool IsStaging(const void* pointer);

 private:
  class Handle;
  using Block = std::unique_ptr<OnGpu<RawBuffer>>;

  void Retire(Block block);

  Context& context_;
  Mutex mutex_;
  bool puts_off_frees_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<Block> retired_ ABSL_GUARDED_BY(mutex_);
  std::map<uintptr_t, size_t, std::greater<>> staging_bytes_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_BUFFERS_H_
