#include "client/cuda/train/buffers.h"

#include <algorithm>

namespace hotrow::gpu::train {

class Buffers::Handle final : public internal::Buffer {
 public:
  Handle(Buffers& owner, Block block) : owner_(owner), block_(std::move(block)) {}
  ~Handle() override { owner_.Retire(std::move(block_)); }

  float* data() const override { return static_cast<float*>((*block_)->data()); }

 private:
  Buffers& owner_;
  Block block_;
};

absl::StatusOr<std::unique_ptr<internal::Buffer>> Buffers::Allocate(internal::Memory memory,
                                                                    size_t floats) {
  const ScopedDevice device(context_.ordinal);
  HOTROW_RETURN_IF_ERROR(device.status());
  const bool is_staging = memory == internal::Memory::kStaging;
  const size_t bytes = std::max<size_t>(floats, 1) * sizeof(float);
  auto block = std::make_unique<OnGpu<RawBuffer>>(context_.ordinal,
                                                  is_staging ? Memory::kPinned : Memory::kDevice);
  if (!(*block)->Reserve(bytes).ok()) {
    FreeRetired();
    HOTROW_RETURN_IF_ERROR((*block)->Reserve(bytes));
  }
  if (is_staging) {
    const MutexLock lock(mutex_);
    staging_bytes_[reinterpret_cast<uintptr_t>((*block)->data())] = bytes;
  }
  return std::make_unique<Handle>(*this, std::move(block));
}

void Buffers::PutOffFrees() {
  const MutexLock lock(mutex_);
  puts_off_frees_ = true;
}

void Buffers::Retire(Block block) {
  {
    const MutexLock lock(mutex_);
    staging_bytes_.erase(reinterpret_cast<uintptr_t>((*block)->data()));
    retired_.push_back(std::move(block));
    if (puts_off_frees_) return;
  }
  FreeRetired();
}

void Buffers::FreeRetired() {
  std::vector<Block> blocks;
  {
    const MutexLock lock(mutex_);
    blocks.swap(retired_);
  }
  if (blocks.empty()) return;
  const ScopedDevice device(context_.ordinal);
  context_.conveyor.Drain();
}

bool Buffers::IsStaging(const void* pointer) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  const MutexLock lock(mutex_);
  const auto range = staging_bytes_.lower_bound(address);
  return range != staging_bytes_.end() && address - range->first < range->second;
}

}  // namespace hotrow::gpu::train
