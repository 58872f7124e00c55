#include "client/cuda/captured_lookup.h"

#include <algorithm>
#include <cstdlib>
#include <thread>
#include <utility>

#include "client/cache/passes.h"
#include "client/cuda/counters.h"
#include "common/fork.h"
#include "common/status.h"

namespace hotrow::gpu {
namespace {

constexpr uint32_t kMostFloorShards = 4096;  // As many as a store can have.

// Closing a cache calls CUDA, which CUDA's own threads must not. So a graph's share of one is let
// go on a new thread, and the process waits for that before it shuts CUDA down.
class LateOwners {
 public:
  // First call it once CUDA has started.
  static LateOwners& Get() {
    static LateOwners* const owners = [] {
      std::atexit([] { Get().Stop(); });
      return new LateOwners;
    }();
    return *owners;
  }

  void LetGo(std::shared_ptr<internal::FloorSource> owner) {
    const MutexLock lock(mutex_);
    if (has_stopped_) return kept_.push_back(std::move(owner));
    ++running_;
    std::thread([this, owner = std::move(owner)]() mutable {
      owner.reset();
      const MutexLock ending(mutex_);
      --running_;
      ended_.NotifyAll();
    }).detach();
  }

 private:
  void Stop() {
    if (fork_depth_ != ForkDepth()) return;  // The threads are the parent's.
    const MutexLock lock(mutex_);
    has_stopped_ = true;
    while (running_ != 0) ended_.Wait(mutex_);
  }

  const uint64_t fork_depth_ = ForkDepth();
  Mutex mutex_;
  CondVar ended_;
  int running_ ABSL_GUARDED_BY(mutex_) = 0;
  bool has_stopped_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::shared_ptr<internal::FloorSource>> kept_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

struct CapturedLookup::UploadHead {
  LookupMoment moment;
  StampLimits limits_by_shard[kMostFloorShards];
};

absl::Status CapturedLookup::Capture(const internal::CacheDevice::Query& query, LookupArgs args) {
  HOTROW_RETURN_IF_ERROR(HandToGraph(query));
  HOTROW_RETURN_IF_ERROR(Reserve());
  const auto* const head = reinterpret_cast<const UploadHead*>(upload_.device.data());
  args.uploaded_moment = &head->moment;
  args.limits_by_shard = head->limits_by_shard;
  args.list.AssignUploaded(scratch_.jobs, upload_.host.data() + sizeof(UploadHead),
                           upload_.device.data() + sizeof(UploadHead));

  auto* const stream = static_cast<cudaStream_t>(query.stream);
  const auto begin = [](void* self) { static_cast<CapturedLookup*>(self)->BeginReplay(); };
  HOTROW_RETURN_IF_ERROR(CudaStatus(cudaLaunchHostFunc(stream, begin, this), "capture a lookup"));
  HOTROW_RETURN_IF_ERROR(upload_.Send(
      sizeof(UploadHead) + JobList<LookupJob>::BytesFor(scratch_.jobs.size()), stream));
  HOTROW_RETURN_IF_ERROR(CudaStatus(LaunchLookup(args, stream), "capture a lookup"));
  return CudaStatus(LaunchSignal(has_ended_.data(), stream), "capture a lookup");
}

absl::Status CapturedLookup::HandToGraph(const internal::CacheDevice::Query& query) {
  LateOwners::Get();
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  cudaGraph_t graph = nullptr;
  cudaUserObject_t share = nullptr;
  const auto release = [](void* self) { static_cast<CapturedLookup*>(self)->Release(); };
  cudaError_t error =
      cudaStreamGetCaptureInfo(static_cast<cudaStream_t>(query.stream), &capture, nullptr, &graph);
  if (error == cudaSuccess) {
    error = cudaUserObjectCreate(&share, this, release, 1, cudaUserObjectNoDestructorSync);
  }
  if (error != cudaSuccess) {
    Drop();
    return CudaStatus(error, "capture a lookup");
  }
  {
    const MutexLock lock(mutex_);
    owner_ = query.floors->shared_from_this();
    listener_ = query.listener;
    parts_.clear();
    for (const LookupJob& job : scratch_.jobs) parts_.push_back({{}, job.table});
  }
  error = cudaGraphRetainUserObject(graph, share, 1, cudaGraphUserObjectMove);
  if (error != cudaSuccess) cudaUserObjectRelease(share, 1);
  return CudaStatus(error, "capture a lookup");
}

absl::Status CapturedLookup::Reserve() {
  HOTROW_RETURN_IF_ERROR(has_ended_.Reserve(1));
  return upload_.Reserve(sizeof(UploadHead) +
                         JobList<LookupJob>::BytesFor(internal::Passes::kMostSlices));
}

void CapturedLookup::BeginReplay() {
  const MutexLock lock(mutex_);
  Report();  // The last replay has ended, whether or not that has been seen.
  *has_ended_.data() = 0;
  *scratch_.host_outcome.data() = kStillProbing;
  epoch_ = epochs_.load();

  owner_->SetFloors(parts_);
  const StampFloor& shared = parts_[0].floor;
  const bool fits = shared.shards <= kMostFloorShards;
  auto* const head = reinterpret_cast<UploadHead*>(upload_.host.data());
  head->moment = {++scratch_.passes, fits ? shared.shards : 0};
  std::copy_n(shared.by_shard, head->moment.shards, head->limits_by_shard);
  auto* const jobs = reinterpret_cast<LookupJob*>(head + 1);
  for (size_t i = 0; i < parts_.size(); ++i) {
    jobs[i].SetFloor(fits ? parts_[i].floor : StampFloor::At(parts_[i].floor.highest));
  }
  listener_->OnPending();
}

bool CapturedLookup::Collect() {
  if (epoch_ == kUnregistered) return false;
  const MutexLock lock(mutex_);
  if (epoch_ == kUnregistered) return false;
  if (std::atomic_ref(*has_ended_.data()).load(std::memory_order_acquire) == 0) return true;
  Report();
  return false;
}

void CapturedLookup::Report() {
  if (epoch_ == kUnregistered) return;
  if (scratch_.outcome() != kStillProbing) scratch_.ReportTo(*listener_);
  epoch_ = kUnregistered;
}

// CUDA has waited for the graph's replays.
void CapturedLookup::Release() {
  std::shared_ptr<internal::FloorSource> owner;
  {
    const MutexLock lock(mutex_);
    Report();
    owner = std::move(owner_);
  }
  Drop();
  LateOwners::Get().LetGo(std::move(owner));
}

}  // namespace hotrow::gpu
