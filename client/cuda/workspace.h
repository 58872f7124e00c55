#ifndef HOTROW_CLIENT_CUDA_WORKSPACE_H_
#define HOTROW_CLIENT_CUDA_WORKSPACE_H_

#include <cstdint>
#include <span>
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

// Where a probe lists its misses. ProbeArgs describes the arrays.
struct MissArrays {
  Miss* misses;
  uint32_t* rank_of_leader;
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
  // A slice whose probe has been launched.
  struct Probed {
    uint32_t table;
    size_t keys;
    size_t key_at;  // Where its missed keys come out, in `keys.host`.
  };

  // These need the probes to have ended.
  internal::LookupCounts CountsOf(size_t slice) const {
    const LookupCounters& counted = host_counters.data()[slice];
    return {probed[slice].keys - counted.misses, counted.misses, counted.stale};
  }
  std::span<const Key> MissedBy(size_t slice) const {
    return {keys.host.data() + probed[slice].key_at, host_counters.data()[slice].distinct_misses};
  }
  void ReportTo(internal::MissListener& to) const {
    for (size_t i = 0; i < probed.size(); ++i)
      to.OnProbed(probed[i].table, CountsOf(i), MissedBy(i));
  }

  Upload<uint64_t> keys;  // The caller's keys going in, then the missed ones coming out.
  Upload<int64_t> offsets;
  Upload<float> weights;
  Upload<float> fetched;
  Upload<uint8_t> fetched_found;
  Upload<StampLimits> floors;
  uint32_t floor_count = 0;  // Of those that both its buffers hold.

  PinnedBuffer<float> host_result;
  PinnedBuffer<uint8_t> host_found;
  PinnedBuffer<LookupCounters> host_counters;  // By slice.
  MissList<Memory::kPinned> host_misses;       // Of the slices that the host helps to fill.

  DeviceBuffer<LookupCounters> counters;
  DeviceBuffer<uint64_t> cells;
  MissList<Memory::kDevice> device_misses;
  DeviceBuffer<const float*> sources;
  DeviceBuffer<float> gathered;
  uint64_t passes = 0;

  std::vector<Probed> probed;  // In the last pass.
  Event last_use;              // Follows all queued work that uses the buffers.
};

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_WORKSPACE_H_
