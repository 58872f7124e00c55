#ifndef HOTROW_CLIENT_TRAIN_SCRATCH_BUFFER_H_
#define HOTROW_CLIENT_TRAIN_SCRATCH_BUFFER_H_

#include <memory>

#include "client/train/train_device.h"
#include "common/mapped_memory.h"
#include "common/status_macros.h"

namespace hotrow::internal {

// Memory of a device that grows as it must, and loses its contents when it does.
class ScratchBuffer {
 public:
  explicit ScratchBuffer(TrainDevice& device, Memory memory = Memory::kDevice)
      : device_(&device), memory_(memory) {}

  absl::StatusOr<float*> Reserve(size_t floats) {
    if (buffer_ == nullptr || floats > floats_) {
      buffer_.reset();
      floats_ = floats + floats / 8 + 4;
      HOTROW_ASSIGN_OR_RETURN(buffer_, device_->Allocate(memory_, floats_));
    }
    return data();
  }

  float* data() const { return buffer_->data(); }

 private:
  TrainDevice* device_;
  Memory memory_;
  std::unique_ptr<Buffer> buffer_;
  size_t floats_ = 0;
};

// `floats` rounded up, so that what follows them is aligned to 16 bytes.
constexpr size_t PaddedFloats(size_t floats) { return RoundUp(floats, 4); }

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_SCRATCH_BUFFER_H_
