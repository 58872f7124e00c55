#ifndef HOTROW_CLIENT_CUDA_GPU_PASS_H_
#define HOTROW_CLIENT_CUDA_GPU_PASS_H_

#include <algorithm>
#include <span>
#include <vector>

#include "client/cache/cache_device.h"
#include "client/cache/passes.h"
#include "client/cache/row_arrays.h"
#include "client/cuda/caller_memory.h"
#include "client/cuda/geometry.h"
#include "client/cuda/workspace.h"

namespace hotrow::gpu {

// What the passes of one lookup share.
struct LookupContext {
  const Geometry& geometry;
  const CacheView& cache;
  Workspace& scratch;
  const internal::CacheDevice::Query& query;
  std::span<const Places> places;  // By part.
  cudaStream_t stream;
};

// Queues the work of one pass of a lookup, and never waits for it. Call the steps in order.
class GpuPass {
 public:
  GpuPass(const LookupContext& lookup, std::span<const internal::Slice> slices,
          const internal::Scratch& used)
      : lookup_(lookup), scratch_(lookup.scratch), slices_(slices), used_(used) {}

  // Grows the workspace, and uploads the arrays that are in host memory.
  absl::Status Prepare();

  // Answers all that the cache can, and reports to the workspace. This kernel alone reads slots.
  absl::Status Probe();

  // In place of that, for a caller that launches the kernel itself: leaves the jobs in the
  // workspace, and returns the other arguments.
  LookupArgs Plan();

  // With the probes ended: what is wrong with offsets that only the GPU could read.
  absl::Status CheckBags() const;

  // Fetches some misses and puts them in place, or queues that and returns true. What the last
  // fill queued must have ended.
  absl::StatusOr<bool> Fill(std::span<const internal::MissRun> runs,
                            internal::CacheDevice::Fetch fetch);

  // Ends the bags that had to wait for their misses.
  absl::Status PoolDeferred();

  // Whether results that the host reads depend on work that was queued after the probes.
  bool HostAwaitsFills() const;

  // With that work ended: hands over the results that belong in host memory.
  void Deliver() const;

  std::vector<internal::SliceMisses> Misses() const;

 private:
  // A slice with what belongs to it.
  struct View {
    const internal::Slice& slice;
    const internal::CacheDevice::Part& part;
    const Places& places;
    const RowFormat& format;

    bool pooled() const { return part.pooling != Pooling::kNone; }
    // In the caller's arrays.
    KeyArray keys() const { return part.keys.subspan(slice.first_key, slice.keys); }
    RowArray rows() const {
      return pooled() ? internal::SomeRows(part.rows, format.dim, slice.first_bag, slice.bags)
                      : internal::SomeRows(part.rows, format.dim, slice.first_key, slice.keys);
    }
    OffsetArray offsets() const {
      return part.offsets.subspan(slice.first_bag,
                                  std::min(slice.bags + 1, part.offsets.size() - slice.first_bag));
    }
  };

  // Who puts what was fetched into a slice's rows, and into its `found`.
  enum class Filler : uint8_t { kNobody, kHost, kGpu };
  struct Fillers {
    Filler rows = Filler::kNobody;
    Filler found = Filler::kNobody;

    bool Include(Filler filler) const { return rows == filler || found == filler; }
  };

  View ViewOf(size_t slice) const;
  absl::Status Reserve();
  size_t TilesPerJob() const;  // 0 unless any job's lengths need their sums.
  Fillers FillersOf(const View& view) const;
  MissArrays MissesOf(const View& view) const;
  void FillOnHost(const internal::MissRun& run, const internal::RowBatch& fetched) const;
  absl::Status SendFetchedRows(std::span<const internal::MissRun> runs) const;
  absl::Status QueueFills(std::span<const internal::MissRun> runs);
  bool HasHalves() const;  // Among the results of the pass's jobs.
  RowArray ResultOf(const View& view) const;
  uint8_t* FoundOf(const View& view) const;
  LookupJob JobOf(const View& view) const;
  LookupArgs ArgsWithoutJobs() const;
  template <typename Job>
  absl::Status List(std::span<const Job> jobs, Upload<std::byte>& upload, JobList<Job>& list) const;

  const LookupContext& lookup_;
  Workspace& scratch_;
  const std::span<const internal::Slice> slices_;
  const internal::Scratch used_;
};

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_GPU_PASS_H_
