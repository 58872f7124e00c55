#include "client/cuda/train/stream_call.h"

#include <bit>
#include <cstring>

#include "client/cuda/caller_memory.h"
#include "hotrow/size.h"

namespace hotrow::gpu::train {

absl::StatusOr<Conveyor::Block*> Conveyor::Take(size_t bytes, bool for_upload) {
  // Few sizes, so that calls of like size share blocks.
  const size_t size = std::bit_ceil(std::max<size_t>(bytes, 16 * kKiB));
  Block* block = nullptr;
  {
    const MutexLock lock(mutex_);
    std::vector<Block*>& returned = returned_[{size, for_upload}];
    const auto free =
        std::ranges::find_if(returned, [](Block* old) { return old->done.reached(); });
    if (free != returned.end()) {
      block = *free;
      returned.erase(free);
      return block;
    }
    block = &blocks_.emplace_back();
  }
  HOTROW_RETURN_IF_ERROR(block->done.Create());
  block->for_upload = for_upload;
  if (for_upload) block->device.Reserve(size).IgnoreError();
  HOTROW_RETURN_IF_ERROR(block->pinned.Reserve(size));
  return block;
}

void Conveyor::Return(Block* block) {
  const MutexLock lock(mutex_);
  returned_[{block->pinned.bytes(), block->for_upload}].push_back(block);
}

void Conveyor::Drain() {
  std::vector<Block*> blocks;
  {
    const MutexLock lock(mutex_);
    for (const auto& [kind, some] : returned_)
      blocks.insert(blocks.end(), some.begin(), some.end());
  }
  for (const Block* block : blocks) block->done.Synchronize();
}

absl::StatusOr<AddressList> AddressList::Of(std::span<float* const> addresses, int ordinal) {
  HOTROW_ASSIGN_OR_RETURN(const Place place, Locate(addresses, ordinal, "addresses"));
  return AddressList{addresses, place == Place::kDevice};
}

size_t AddressList::upload_bytes() const {
  return on_device ? 0 : StreamCall::Room<float*>(addresses.size());
}

StreamCall::~StreamCall() {
  for (Conveyor::Block* block : {upload_, landing_}) {
    if (block == nullptr) continue;
    block->done.Record(stream_).IgnoreError();  // If that fails, the stream took no other work.
    conveyor_.Return(block);
  }
}

absl::Status StreamCall::Begin(void* stream, size_t upload_bytes) {
  HOTROW_RETURN_IF_ERROR(device_.status());
  stream_ = static_cast<cudaStream_t>(stream);
  HOTROW_ASSIGN_OR_RETURN(upload_, conveyor_.Take(upload_bytes, true));
  return absl::OkStatus();
}

absl::Status StreamCall::Upload() {
  if (added_ == 0 || upload_->device.bytes() == 0) return absl::OkStatus();
  return CudaStatus(cudaMemcpyAsync(upload_->device.data(), upload_->pinned.data(), added_,
                                    cudaMemcpyHostToDevice, stream_),
                    "copy to the GPU");
}

absl::StatusOr<void*> StreamCall::Landing(size_t bytes) {
  HOTROW_CHECK(landing_ == nullptr);
  HOTROW_ASSIGN_OR_RETURN(landing_, conveyor_.Take(bytes, false));
  return landing_->pinned.data();
}

absl::Status StreamCall::Wait(Deadline deadline) {
  HOTROW_RETURN_IF_ERROR(upload_->done.Record(stream_));
  return upload_->done.Wait(deadline);
}

absl::Status StreamCall::Download(void* to, const void* from, size_t bytes, Deadline deadline) {
  HOTROW_ASSIGN_OR_RETURN(void* const landing, Landing(bytes));
  HOTROW_RETURN_IF_ERROR(CudaStatus(
      cudaMemcpyAsync(landing, from, bytes, cudaMemcpyDefault, stream_), "copy from the GPU"));
  HOTROW_RETURN_IF_ERROR(Wait(deadline));
  std::memcpy(to, landing, bytes);
  return absl::OkStatus();
}

}  // namespace hotrow::gpu::train
