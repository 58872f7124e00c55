#ifndef HOTROW_CLIENT_CUDA_WORKSPACE_H_
#define HOTROW_CLIENT_CUDA_WORKSPACE_H_

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "client/cache/cache_device.h"
#include "client/cuda/lookup_kernels.h"
#include "client/cuda/runtime.h"

namespace hotrow::gpu {

// Pinned memory, and the device memory that it is uploaded to.
template <typename T>
struct Upload {
  absl::Status Reserve(size_t count) {
    const absl::Status status = host.Reserve(count);
    return status.ok() ? device.Reserve(count) : status;
  }

  absl::Status Send(size_t end, cudaStream_t stream, size_t begin = 0) const {
    if (end <= begin) return absl::OkStatus();
    return CudaStatus(cudaMemcpyAsync(device.data() + begin, host.data() + begin,
                                      (end - begin) * sizeof(T), cudaMemcpyHostToDevice, stream),
                      "copy to the GPU");
  }

  PinnedBuffer<T> host;
  DeviceBuffer<T> device;
};

template <Memory kMemory>
struct MissList {
  absl::Status Reserve(size_t keys) {
    const absl::Status status = misses.Reserve(keys);
    return status.ok() ? rank_of_leader.Reserve(keys) : status;
  }
  MissArrays From(size_t key) const { return {misses.data() + key, rank_of_leader.data() + key}; }

  Buffer<Miss, kMemory> misses;
  Buffer<uint32_t, kMemory> rank_of_leader;
};

// The scratch memory of one lookup. The buffers grow with the batches and then stay.
struct Workspace {
  // Recording refuses a stream of another GPU, as a launch does. So this must come before anything
  // else is queued, which could not be tracked there.
  absl::Status CheckStream(cudaStream_t stream) {
    return std::exchange(stream_is_checked, true) ? absl::OkStatus() : last_use.Record(stream);
  }

  // That of the last pass, which may still be running.
  ProbeOutcome outcome() const {
    return ProbeOutcome{std::atomic_ref(*host_outcome.data()).load(std::memory_order_acquire)};
  }

  // These need that pass to have ended, or its outcome to be kAllFresh.
  LookupCounters CountersOf(size_t job) const {
    if (outcome() == kAllFresh) return {};
    LookupCounters counted = host_counters.data()[job];
    counted.misses = std::min(counted.misses, jobs[job].count);
    counted.distinct_misses = std::min(counted.distinct_misses, jobs[job].count);
    return counted;
  }
  internal::LookupCounts CountsOf(size_t job) const {
    const LookupCounters counted = CountersOf(job);
    return {jobs[job].count - counted.misses, counted.misses, counted.stale};
  }
  std::span<const Key> MissedBy(size_t job) const {
    return {keys.host.data() + jobs[job].key_at, CountersOf(job).distinct_misses};
  }
  void ReportTo(internal::MissListener& to) const {
    for (size_t i = 0; i < jobs.size(); ++i) to.OnProbed(jobs[i].table, CountsOf(i), MissedBy(i));
  }

  Upload<uint64_t> keys;  // The caller's keys going in, then the missed ones coming out.
  Upload<int64_t> offsets;
  Upload<float> weights;
  Upload<float> fetched;
  Upload<uint8_t> fetched_found;
  Upload<StampLimits> floors;
  uint32_t floor_count = 0;  // Of those that both its buffers hold.

  // Each kernel has its own, as one may be queued while the host writes the next one's.
  Upload<std::byte> lookup_jobs;
  Upload<std::byte> fill_jobs;
  Upload<std::byte> deferred_jobs;

  PinnedBuffer<float> host_result;
  PinnedBuffer<uint8_t> host_found;
  PinnedBuffer<uint32_t> host_outcome;
  PinnedBuffer<LookupCounters> host_counters;  // By job.
  MissList<Memory::kPinned> host_misses;       // Of the jobs that the host helps to fill.

  DeviceBuffer<uint64_t> arrivals;
  DeviceBuffer<LookupCounters> counters;
  DeviceBuffer<uint64_t> cells;
  size_t zeroed_keys = 0;  // For which those three are ready.
  MissList<Memory::kDevice> device_misses;
  DeviceBuffer<uint8_t> deferred;
  DeviceBuffer<float> gathered;
  DeviceBuffer<float> carried;  // Two rows, which passes write in turn.
  DeviceBuffer<uint64_t> tile_sums;
  uint64_t passes = 0;

  std::vector<LookupJob> jobs;  // One for each slice of the last pass.
  bool stream_is_checked = false;
  bool is_idle = true;  // Whether the next is known to have been reached.
  Event last_use;       // Follows all queued work that uses the buffers.
};

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_WORKSPACE_H_
