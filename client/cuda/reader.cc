#include "client/cuda/reader.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "client/cache/query_with_offsets.h"
#include "client/cuda/gpu_pass.h"
#include "common/status.h"

namespace hotrow::gpu {
namespace {

using internal::LookupCounts;
using Query = internal::CacheDevice::Query;
using Fetch = internal::CacheDevice::Fetch;

internal::PartNeeds NeedsOf(const TableLookup& part, const Places& places, const RowFormat& format,
                            bool masks) {
  return {.keys = part.keys.size(),
          .bags = part.offsets.size(),
          .offsets = places.offsets == Place::kHost ? part.offsets : OffsetArray(),
          .gathered_words =
              part.pooling != Pooling::kNone ? GatheredWords(format, masks, part.rows.dtype()) : 0,
          .staged_words = places.rows == Place::kHost ? format.dim : 0};
}

// Runs the passes of one lookup, and does all of its waiting.
class Reader {
 public:
  Reader(const LookupContext& lookup, WorkspacePool& pool)
      : lookup_(lookup),
        pool_(pool),
        scratch_(lookup.scratch),
        stream_(lookup.stream),
        host_reads_results_(std::ranges::any_of(lookup.places, &Places::host_reads_results)) {}

  absl::Status Run(internal::Passes& passes, Fetch fetch) {
    // The last lookup may have left work on another stream.
    if (!std::exchange(scratch_.is_idle, false))
      HOTROW_RETURN_IF_ERROR(scratch_.last_use.Precede(stream_));
    scratch_.stream_is_checked = false;
    HOTROW_RETURN_IF_ERROR(UploadFloors());

    internal::MissListener* const listener = lookup_.query.listener;
    internal::PerPart<internal::Slice> slices;
    slices.reserve(lookup_.query.parts.size());
    while (!passes.done()) {
      const internal::Scratch used = passes.Next(slices);
      GpuPass pass(lookup_, slices, used);
      HOTROW_RETURN_IF_ERROR(pass.Prepare());
      pool_.Register(scratch_);
      reads_slots_ = true;
      HOTROW_RETURN_IF_ERROR(pass.Probe());
      HOTROW_RETURN_IF_ERROR(Record());
      unreported_ = listener != nullptr && passes.done() && !host_reads_results_;
      if (unreported_) break;

      if (host_reads_results_ || AwaitOutcome() != kAllFresh) {
        HOTROW_RETURN_IF_ERROR(Wait());
        pool_.Unregister(scratch_);
        reads_slots_ = false;
        HOTROW_RETURN_IF_ERROR(pass.CheckBags());
      }
      if (listener != nullptr) {
        scratch_.ReportTo(*listener);
      } else {
        HOTROW_RETURN_IF_ERROR(FetchMisses(pass, fetch));
      }
      if (host_reads_results_) pass.Deliver();
    }
    return absl::OkStatus();
  }

  const LookupCounts& counts() const { return counts_; }
  // Whether the last pass was left to run, and whether its misses are still to be reported.
  bool reads_slots() const { return reads_slots_; }
  bool unreported() const { return unreported_; }

 private:
  absl::Status Record() {
    scratch_.is_idle = false;
    return scratch_.last_use.Record(stream_);
  }

  absl::Status Wait() {
    HOTROW_RETURN_IF_ERROR(scratch_.last_use.Wait(lookup_.query.deadline));
    scratch_.is_idle = true;
    return absl::OkStatus();
  }

  // Gives kStillProbing at the deadline, or if the GPU has failed.
  ProbeOutcome AwaitOutcome() const {
    PollUntil(lookup_.query.deadline, [&] {
      constexpr int kReads = 4096;  // They take about as long as asking about the event.
      for (int i = 0; i < kReads; ++i) {
        if (scratch_.outcome() != kStillProbing) return true;
      }
      return !scratch_.last_use.pending();
    });
    return scratch_.outcome();
  }

  // They stay the same for as long as every shard is fresh.
  absl::Status UploadFloors() {
    const StampFloor& floor = lookup_.query.parts[0].floor;
    const std::span<const StampLimits> floors(floor.by_shard, floor.shards);
    if (floors.empty() ||
        std::ranges::equal(floors, std::span(scratch_.floors.host.data(), scratch_.floor_count))) {
      return absl::OkStatus();
    }
    scratch_.floor_count = 0;
    HOTROW_RETURN_IF_ERROR(scratch_.floors.Reserve(floors.size()));
    std::ranges::copy(floors, scratch_.floors.host.data());
    HOTROW_RETURN_IF_ERROR(scratch_.CheckStream(stream_));
    HOTROW_RETURN_IF_ERROR(scratch_.floors.Send(floors.size(), stream_));
    scratch_.floor_count = floors.size();
    return absl::OkStatus();
  }

  absl::Status FetchMisses(GpuPass& pass, Fetch fetch) {
    LookupCounts probed;
    for (size_t slice = 0; slice < scratch_.jobs.size(); ++slice)
      probed += scratch_.CountsOf(slice);
    counts_ += probed;
    if (probed.misses == 0) return absl::OkStatus();

    bool has_queued = false;  // Since the last wait.
    const auto fill = [&](std::span<const internal::MissRun> runs) -> absl::Status {
      if (has_queued) {
        HOTROW_RETURN_IF_ERROR(Record());
        HOTROW_RETURN_IF_ERROR(Wait());
      }
      HOTROW_ASSIGN_OR_RETURN(has_queued, pass.Fill(runs, fetch));
      return absl::OkStatus();
    };
    HOTROW_RETURN_IF_ERROR(
        internal::ForEachFetch(pass.Misses(), lookup_.geometry.staging_floats, fill));
    HOTROW_RETURN_IF_ERROR(pass.PoolDeferred());
    HOTROW_RETURN_IF_ERROR(Record());
    return pass.HostAwaitsFills() ? Wait() : absl::OkStatus();
  }

  const LookupContext& lookup_;
  WorkspacePool& pool_;
  Workspace& scratch_;
  cudaStream_t stream_;
  const bool host_reads_results_;
  LookupCounts counts_;
  bool reads_slots_ = false;
  bool unreported_ = false;
};

bool IsAllOnDevice(const Places& places) {
  return std::ranges::all_of(
      std::array{places.keys, places.rows, places.found, places.offsets, places.weights},
      [](Place place) { return place == Place::kNowhere || place == Place::kDevice; });
}

absl::Status CaptureLookup(const Geometry& geometry, const CacheView& cache, WorkspacePool& pool,
                           const Query& query, std::span<const Places> places,
                           internal::Passes& passes) {
  if (query.listener == nullptr || query.floors == nullptr) {
    return Invalid(
        "a lookup waits for its misses unless they are asynchronous, so a CUDA graph cannot "
        "capture it");
  }
  if (!std::ranges::all_of(places, IsAllOnDevice)) {
    return Invalid(
        "the lookup has an array that is not in device memory, so a CUDA graph cannot capture it");
  }
  internal::PerPart<internal::Slice> slices;
  const internal::Scratch used = passes.Next(slices);
  if (!passes.done()) {
    return Invalid(
        "the lookup has more than {} keys or {} tables, so a CUDA graph cannot capture it: divide "
        "it into several",
        geometry.pass_keys, internal::Passes::kMostSlices);
  }

  // New memory is cleared now, and not by the graph.
  Stream clearing;
  HOTROW_RETURN_IF_ERROR(clearing.Create());
  CapturedLookup& captured = pool.ClaimForGraph();
  captured.scratch().stream_is_checked = true;
  const LookupContext lookup = {geometry, cache, captured.scratch(), query, places, clearing.get()};
  GpuPass pass(lookup, slices, used);
  if (absl::Status status = pass.Prepare(); !status.ok()) {
    captured.Drop();
    return status;
  }
  return captured.Capture(query, pass.Plan());
}

}  // namespace

absl::StatusOr<LookupCounts> ReadRows(int ordinal, const Geometry& geometry, const CacheView& cache,
                                      WorkspacePool& pool, const Query& given, Fetch fetch) {
  internal::QueryWithOffsets with_offsets(given);
  const Query& query = with_offsets.get();
  internal::PerPart<Places> places(query.parts.size());
  internal::PerPart<internal::PartNeeds> needs(query.parts.size());
  Locator locator(ordinal, query.parts.size());
  for (size_t i = 0; i < query.parts.size(); ++i) {
    HOTROW_ASSIGN_OR_RETURN(places[i], locator.LocateArrays(query.parts[i]));
    if (places[i].offsets == Place::kHost) with_offsets.Convert(i);
    const internal::CacheDevice::Part& part = query.parts[i];
    needs[i] =
        NeedsOf(part, places[i], geometry.tables.at(part.index).format, query.listener != nullptr);
  }
  internal::Passes passes(needs, {geometry.pass_keys, geometry.pass_keys, geometry.gathered_words,
                                  geometry.staging_floats});
  if (passes.done()) return LookupCounts{};

  auto* const stream = static_cast<cudaStream_t>(query.stream);
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  HOTROW_RETURN_IF_ERROR(CudaStatus(cudaStreamIsCapturing(stream, &capture), "use the stream"));
  if (capture != cudaStreamCaptureStatusNone) {
    HOTROW_RETURN_IF_ERROR(CaptureLookup(geometry, cache, pool, query, places, passes));
    return LookupCounts{};
  }
  HOTROW_ASSIGN_OR_RETURN(Workspace* const scratch, pool.Borrow(query.deadline));
  if (absl::Status status = scratch->last_use.Create(); !status.ok()) {
    pool.Return(scratch);
    return status;
  }

  const LookupContext lookup = {geometry, cache, *scratch, query, places, stream};
  Reader reader(lookup, pool);
  if (absl::Status status = reader.Run(passes, fetch); !status.ok()) {
    // If this fails too, the stream or the GPU is broken and runs nothing.
    scratch->last_use.Record(stream).IgnoreError();
    pool.Leave(scratch, nullptr);
    return status;
  }
  if (reader.reads_slots()) {
    pool.Leave(scratch, reader.unreported() ? query.listener : nullptr);
  } else {
    pool.Return(scratch);
  }
  return reader.counts();
}

}  // namespace hotrow::gpu
