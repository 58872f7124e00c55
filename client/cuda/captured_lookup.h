#ifndef HOTROW_CLIENT_CUDA_CAPTURED_LOOKUP_H_
#define HOTROW_CLIENT_CUDA_CAPTURED_LOOKUP_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "client/cache/cache_device.h"
#include "client/cuda/workspace.h"
#include "common/mutex.h"

namespace hotrow::gpu {

// A lookup that does not wait, in a CUDA graph. The graph gets four nodes:
//
// 1. A host function does what a call would: it registers the lookup, so that the slots which it
//    may find are not reused, and writes down which rows are too old now.
// 2. A copy takes that to the GPU.
// 3. The lookup's kernel.
// 4. A kernel tells the host that the replay has ended, and its misses can be collected.
//
// The graph keeps the cache alive. Replays must not overlap. Thread-safe.
class CapturedLookup {
 public:
  static constexpr uint64_t kUnregistered = UINT64_MAX;

  // `epochs` gives the epoch in which a replay registers, and must outlive this.
  explicit CapturedLookup(const std::atomic<uint64_t>& epochs) : epochs_(epochs) {}

  // Returns whether it was free. It is so again after Drop, or once its graph is gone.
  bool Claim() { return !is_claimed_.exchange(true); }
  void Drop() { is_claimed_ = false; }

  Workspace& scratch() { return scratch_; }

  // Adds the nodes to the capture of the query's stream, and takes over the claim. `args` and the
  // workspace's jobs are those of the query's one pass.
  absl::Status Capture(const internal::CacheDevice::Query& query, LookupArgs args);

  // Reports the last replay, if it has ended. Returns whether it has yet to.
  bool Collect();
  uint64_t epoch() const { return epoch_; }

 private:
  // The rest of the upload is the list of jobs.
  struct UploadHead;

  absl::Status HandToGraph(const internal::CacheDevice::Query& query);
  absl::Status Reserve();
  // CUDA calls these two, on a thread that may not call CUDA.
  void BeginReplay();
  void Release();
  void Report() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::atomic<uint64_t>& epochs_;
  std::atomic<bool> is_claimed_ = false;
  std::atomic<uint64_t> epoch_ = kUnregistered;  // Set from a replay's start to its report.

  Mutex mutex_;  // Nobody calls CUDA under it.
  std::shared_ptr<internal::FloorSource> owner_ ABSL_GUARDED_BY(mutex_);
  internal::MissListener* listener_ ABSL_GUARDED_BY(mutex_) = nullptr;
  std::vector<internal::CacheDevice::Part> parts_ ABSL_GUARDED_BY(mutex_);  // By job.

  Workspace scratch_;
  Upload<std::byte> upload_;
  PinnedBuffer<uint32_t> has_ended_;
};

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_CAPTURED_LOOKUP_H_
