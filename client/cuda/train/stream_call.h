#ifndef HOTROW_CLIENT_CUDA_TRAIN_STREAM_CALL_H_
#define HOTROW_CLIENT_CUDA_TRAIN_STREAM_CALL_H_

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstddef>
#include <deque>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cuda/runtime.h"
#include "client/cuda/train/jobs.h"
#include "client/cuda/train/parcel.h"
#include "common/mutex.h"
#include "common/status_macros.h"

namespace hotrow::gpu::train {

// Holds a T that is destroyed while its GPU is current.
template <typename T>
class OnGpu {
 public:
  template <typename... Args>
  explicit OnGpu(int ordinal, Args&&... args) : ordinal_(ordinal) {
    value_.emplace(std::forward<Args>(args)...);
  }
  ~OnGpu() {
    const ScopedDevice device(ordinal_);
    value_.reset();
  }

  // NOLINTBEGIN(bugprone-unchecked-optional-access): it is set until the end.
  T& operator*() { return *value_; }
  T* operator->() { return &*value_; }
  const T* operator->() const { return &*value_; }
  // NOLINTEND(bugprone-unchecked-optional-access)

 private:
  const int ordinal_;
  std::optional<T> value_;
};

// The pinned memory through which calls reach the GPU without waiting for it. A block is used again
// once its work is done, so there are as many as calls have ever been in flight. Thread-safe.
class Conveyor {
 public:
  struct Block {
    RawBuffer pinned{Memory::kPinned};
    // Of the same size, in a block for uploads. If the GPU has no room for it, kernels read the
    // pinned memory instead, so that changed rows can still be saved.
    RawBuffer device{Memory::kDevice};
    bool for_upload = false;
    Event done;
  };

  absl::StatusOr<Block*> Take(size_t bytes, bool for_upload);
  void Return(Block* block);

  // Waits for the work of all calls that have ended.
  void Drain();

 private:
  using Kind = std::pair<size_t, bool>;

  Mutex mutex_;
  std::deque<Block> blocks_ ABSL_GUARDED_BY(mutex_);
  std::map<Kind, std::vector<Block*>> returned_ ABSL_GUARDED_BY(mutex_);  // Oldest first.
};

// A list of addresses, which a call must upload unless it is in device memory.
struct AddressList {
  static absl::StatusOr<AddressList> Of(std::span<float* const> addresses, int ordinal);

  size_t upload_bytes() const;

  std::span<float* const> addresses;
  bool on_device;
};

// One call that queues work. While it lasts its GPU is current, and what it uploads stays in place
// until that work is done.
class StreamCall {
 public:
  StreamCall(int ordinal, Conveyor& conveyor) : device_(ordinal), conveyor_(conveyor) {}
  ~StreamCall();

  // What `count` items add to an upload. Each array is aligned to 16 bytes.
  template <typename T>
  static size_t Room(size_t count) {
    return DivideUp(count * sizeof(T), 16) * 16;
  }

  static size_t Room(const ParcelPacker& packer) {
    return packer.fits() ? 0 : Room<char>(packer.bytes().size());
  }

  // Comes before the calls below.
  absl::Status Begin(void* stream, size_t upload_bytes);
  cudaStream_t stream() const { return stream_; }

  // Adds to the upload what `write` puts at the address that it gets, and returns where that will
  // be on the device.
  template <typename Write>
  const void* Add(size_t bytes, Write write) {
    const size_t at = std::exchange(added_, added_ + Room<char>(bytes));
    HOTROW_CHECK(added_ <= upload_->pinned.bytes());
    write(static_cast<void*>(static_cast<char*>(upload_->pinned.data()) + at));
    const RawBuffer& read = upload_->device.bytes() != 0 ? upload_->device : upload_->pinned;
    return static_cast<char*>(read.data()) + at;
  }

  template <typename T>
  const T* Add(std::span<const T> items) {
    return static_cast<const T*>(
        Add(items.size_bytes(), [&](void* to) { std::ranges::copy(items, static_cast<T*>(to)); }));
  }

  float* const* Add(const AddressList& list) {
    return list.on_device ? list.addresses.data() : Add(list.addresses);
  }

  void Fill(Parcel& parcel, const ParcelPacker& packer) {
    parcel.uploaded =
        packer.fits() ? nullptr : reinterpret_cast<const uint32_t*>(Add(packer.bytes()));
    if (packer.fits()) std::ranges::copy(packer.bytes(), reinterpret_cast<char*>(parcel.held));
  }

  // Gives each job its threads, and adds the list.
  template <typename Job>
  Jobs<Job> AddJobs(std::vector<Job>& jobs) {
    std::erase_if(jobs, [](const Job& job) { return job.threads() == 0; });
    uint64_t threads = 0;
    for (Job& job : jobs) job.first_thread = std::exchange(threads, threads + job.threads());
    return {Add<Job>(jobs), static_cast<uint32_t>(jobs.size()), threads};
  }

  // Queues the copy of all that was added.
  absl::Status Upload();

  // Pinned memory for results, at most once. It may be read after Wait.
  absl::StatusOr<void*> Landing(size_t bytes);

  // Waits for the stream's work so far.
  absl::Status Wait(Deadline deadline);

  // Copies device memory to the host after the stream's work, and waits. It takes the Landing.
  absl::Status Download(void* to, const void* from, size_t bytes, Deadline deadline);

 private:
  const ScopedDevice device_;
  Conveyor& conveyor_;
  cudaStream_t stream_ = nullptr;
  Conveyor::Block* upload_ = nullptr;
  Conveyor::Block* landing_ = nullptr;
  size_t added_ = 0;
};

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_STREAM_CALL_H_
