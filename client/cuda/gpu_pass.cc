#include "client/cuda/gpu_pass.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "client/cache/bag_checks.h"
#include "client/cuda/fill_kernel.h"
#include "client/cuda/lengths.h"
#include "common/mapped_memory.h"
#include "common/status.h"
#include "hotrow/table_spec.h"

namespace hotrow::gpu {
namespace {

// What to allocate for `wanted` items out of at most `limit`. With steps of four, all the buffers
// that were outgrown come to under a third of the last.
size_t GrowthStep(size_t wanted, size_t limit) {
  if (wanted == 0) return 0;
  size_t size = limit;
  while (size / 4 >= std::max<size_t>(wanted, 1024)) size /= 4;
  return size;
}

// Where kernels find `array` from `first` on: where it is, or in the workspace at `at`.
template <typename T>
T* OnGpu(std::span<T> array, Place place, size_t first, std::remove_const_t<T>* staged, size_t at) {
  if (place == Place::kNowhere) return nullptr;
  return place == Place::kHost ? staged + at : array.data() + first;
}

// The same for keys or offsets, which have 64 bits once they are staged.
template <typename Wide>
IntegerArray<Wide> OnGpu(const IntegerArray<Wide>& array, Place place, const Wide* staged,
                         size_t at) {
  if (place == Place::kNowhere) return {};
  return place == Place::kHost ? IntegerArray<Wide>(staged + at, array.size()) : array;
}

template <typename Wide>
void Stage(const IntegerArray<Wide>& array, Wide* staged) {
  array.Visit([&](auto items) { std::ranges::copy(items, staged); });
}

// Makes room for any list, if `count` jobs are too many for a kernel's parameters.
template <typename Job>
absl::Status ReserveJobs(Upload<std::byte>& upload, size_t count) {
  if (count <= JobList<Job>::kMostListed) return absl::OkStatus();
  return upload.Reserve(JobList<Job>::BytesFor(internal::Passes::kMostSlices));
}

}  // namespace

template <typename Job>
absl::Status GpuPass::List(std::span<const Job> jobs, Upload<std::byte>& upload,
                           JobList<Job>& list) const {
  list.Assign(jobs, upload.host.data(), upload.device.data());
  if (list.uploaded == nullptr) return absl::OkStatus();
  HOTROW_RETURN_IF_ERROR(scratch_.CheckStream(lookup_.stream));
  return upload.Send(JobList<Job>::BytesFor(jobs.size()), lookup_.stream);
}

GpuPass::View GpuPass::ViewOf(size_t slice) const {
  const size_t part = slices_[slice].part;
  const internal::CacheDevice::Part& asked = lookup_.query.parts[part];
  return {slices_[slice], asked, lookup_.places[part], lookup_.geometry.tables[asked.index].format};
}

size_t GpuPass::TilesPerJob() const {
  size_t most = 0;
  for (const internal::Slice& slice : slices_) {
    const OffsetArray& bags = lookup_.query.parts[slice.part].offsets;
    if (NeedsTileSums(bags)) most = std::max(most, bags.size());
  }
  return RoundUp(most, kTileLengths) / kTileLengths;
}

absl::Status GpuPass::Reserve() {
  const Geometry& geometry = lookup_.geometry;
  const size_t keys = GrowthStep(std::max<size_t>(used_.keys, 1), geometry.pass_keys);
  size_t packed_words = 0;
  struct {
    bool keys, weights, found, host_misses, device_misses, carried;
  } needs = {};
  for (size_t i = 0; i < slices_.size(); ++i) {
    const View view = ViewOf(i);
    packed_words += RoundUp(view.slice.keys * view.format.words, internal::Scratch::kWordStep);
    needs.keys |= view.places.keys == Place::kHost;
    needs.weights |= view.places.weights == Place::kHost;
    needs.found |= view.places.found == Place::kHost;
    needs.carried |= view.pooled() && view.part.rows.dtype() != Dtype::kFp32 &&
                     view.slice.keys < view.part.keys.size();
    (FillersOf(view).Include(Filler::kHost) ? needs.host_misses : needs.device_misses) = true;
  }
  if (needs.keys) HOTROW_RETURN_IF_ERROR(scratch_.keys.Reserve(keys));
  if (needs.weights) HOTROW_RETURN_IF_ERROR(scratch_.weights.Reserve(keys));
  if (needs.found) HOTROW_RETURN_IF_ERROR(scratch_.host_found.Reserve(keys));
  if (scratch_.zeroed_keys < keys) {
    HOTROW_RETURN_IF_ERROR(scratch_.CheckStream(lookup_.stream));
    HOTROW_RETURN_IF_ERROR(scratch_.host_outcome.Reserve(1));
    HOTROW_RETURN_IF_ERROR(scratch_.host_counters.Reserve(internal::Passes::kMostSlices));
    HOTROW_RETURN_IF_ERROR(scratch_.keys.host.Reserve(keys));
    HOTROW_RETURN_IF_ERROR(scratch_.arrivals.ReserveZeroed(1, lookup_.stream));
    HOTROW_RETURN_IF_ERROR(
        scratch_.counters.ReserveZeroed(internal::Passes::kMostSlices, lookup_.stream));
    HOTROW_RETURN_IF_ERROR(scratch_.cells.ReserveZeroed(2 * keys, lookup_.stream));
    scratch_.zeroed_keys = keys;
  }
  HOTROW_RETURN_IF_ERROR(scratch_.offsets.Reserve(GrowthStep(used_.offsets, geometry.pass_keys)));
  HOTROW_RETURN_IF_ERROR(
      scratch_.host_result.Reserve(GrowthStep(used_.staged_words, geometry.staging_floats)));
  HOTROW_RETURN_IF_ERROR(ReserveJobs<LookupJob>(scratch_.lookup_jobs, slices_.size()));
  if (needs.carried) HOTROW_RETURN_IF_ERROR(scratch_.carried.Reserve(2 * kMaxDim));
  HOTROW_RETURN_IF_ERROR(
      scratch_.gathered.Reserve(GrowthStep(used_.gathered_words, geometry.gathered_words)));
  if (const size_t tiles = TilesPerJob(); tiles != 0) {
    HOTROW_RETURN_IF_ERROR(scratch_.tile_sums.Reserve(std::bit_ceil(tiles * slices_.size())));
  }
  if (lookup_.query.listener != nullptr) return absl::OkStatus();

  // Room for every key to miss, so that a fall in the hit rate allocates nothing.
  if (needs.host_misses) HOTROW_RETURN_IF_ERROR(scratch_.host_misses.Reserve(keys));
  if (needs.device_misses) HOTROW_RETURN_IF_ERROR(scratch_.device_misses.Reserve(keys));
  if (used_.gathered_words != 0) {
    HOTROW_RETURN_IF_ERROR(scratch_.deferred.Reserve(keys));
    HOTROW_RETURN_IF_ERROR(ReserveJobs<LookupJob>(scratch_.deferred_jobs, slices_.size()));
  }
  HOTROW_RETURN_IF_ERROR(ReserveJobs<FillJob>(scratch_.fill_jobs, slices_.size()));
  HOTROW_RETURN_IF_ERROR(scratch_.fetched_found.Reserve(keys));
  return scratch_.fetched.Reserve(GrowthStep(packed_words, geometry.staging_floats));
}

// A copy straight from pageable memory may wait for the stream, with no deadline.
absl::Status GpuPass::Prepare() {
  HOTROW_RETURN_IF_ERROR(Reserve());
  size_t keys = 0;
  size_t weights = 0;
  for (size_t i = 0; i < slices_.size(); ++i) {
    const View view = ViewOf(i);
    const internal::Slice& slice = view.slice;
    if (view.places.keys == Place::kHost) {
      Stage(view.keys(), scratch_.keys.host.data() + slice.at.keys);
      keys = slice.at.keys + slice.keys;
    }
    if (view.places.weights == Place::kHost) {
      std::ranges::copy(view.part.weights.subspan(slice.first_key, slice.keys),
                        scratch_.weights.host.data() + slice.at.keys);
      weights = slice.at.keys + slice.keys;
    }
    if (view.places.offsets != Place::kHost) continue;
    Stage(view.offsets(), scratch_.offsets.host.data() + slice.at.offsets);
    const bool resumes = view.offsets()[0] < static_cast<int64_t>(slice.first_key);
    if (resumes && view.places.rows == Place::kHost) {
      const uint32_t dim = view.format.dim;
      internal::ConvertRows(view.rows().subspan(0, dim), ResultOf(view).subspan(0, dim), dim);
    }
  }
  if (keys + weights + used_.offsets == 0) return absl::OkStatus();
  HOTROW_RETURN_IF_ERROR(scratch_.CheckStream(lookup_.stream));
  HOTROW_RETURN_IF_ERROR(scratch_.keys.Send(keys, lookup_.stream));
  HOTROW_RETURN_IF_ERROR(scratch_.weights.Send(weights, lookup_.stream));
  return scratch_.offsets.Send(used_.offsets, lookup_.stream);
}

LookupArgs GpuPass::Plan() {
  std::vector<LookupJob>& jobs = scratch_.jobs;
  jobs.clear();
  uint64_t floats = 0;
  for (size_t i = 0; i < slices_.size(); ++i) {
    const View view = ViewOf(i);
    LookupJob& job = jobs.emplace_back(JobOf(view));
    job.SetFloor(view.part.floor);
    floats += uint64_t{job.count} * job.format.dim;
  }
  for (LookupJob& job : jobs) job.Shape(floats);
  ++scratch_.passes;
  return ArgsWithoutJobs();
}

absl::Status GpuPass::Probe() {
  *scratch_.host_outcome.data() = kStillProbing;
  LookupArgs args = Plan();
  HOTROW_RETURN_IF_ERROR(List<LookupJob>(scratch_.jobs, scratch_.lookup_jobs, args.list));
  return CudaStatus(LaunchLookup(args, lookup_.stream), "start a lookup");
}

absl::Status GpuPass::CheckBags() const {
  for (size_t i = 0; i < slices_.size(); ++i) {
    if (scratch_.CountersOf(i).bad_bags != 0) return internal::WrongBags(ViewOf(i).part);
  }
  return absl::OkStatus();
}

std::vector<internal::SliceMisses> GpuPass::Misses() const {
  std::vector<internal::SliceMisses> misses(slices_.size());
  for (size_t i = 0; i < slices_.size(); ++i)
    misses[i] = {scratch_.MissedBy(i).size(), ViewOf(i).format.words};
  return misses;
}

absl::StatusOr<bool> GpuPass::Fill(std::span<const internal::MissRun> runs,
                                   internal::CacheDevice::Fetch fetch) {
  std::vector<internal::RowBatch> batches;
  batches.reserve(runs.size());
  for (const internal::MissRun& run : runs) {
    const View view = ViewOf(run.slice);
    batches.push_back({view.part.index,
                       scratch_.MissedBy(run.slice).subspan(run.first, run.count),
                       {scratch_.fetched.host.data() + run.word_at, run.count * view.format.words},
                       {scratch_.fetched_found.host.data() + run.key_at, run.count}});
  }
  HOTROW_RETURN_IF_ERROR(fetch(batches));
  internal::PerPart<internal::MissRun> for_gpu;
  for (size_t i = 0; i < runs.size(); ++i) {
    const Fillers fillers = FillersOf(ViewOf(runs[i].slice));
    if (fillers.Include(Filler::kHost)) FillOnHost(runs[i], batches[i]);
    if (fillers.Include(Filler::kGpu)) for_gpu.push_back(runs[i]);
  }
  if (for_gpu.empty()) return false;
  HOTROW_RETURN_IF_ERROR(QueueFills(for_gpu));
  return true;
}

// The host fills what is in its memory, and so need not wait for the GPU again. Pooling stays on
// the GPU: here it would need every hit's row to cross the bus, not only the sums.
GpuPass::Fillers GpuPass::FillersOf(const View& view) const {
  if (lookup_.query.listener != nullptr) return {};
  const auto owner = [](Place place) {
    if (place == Place::kNowhere) return Filler::kNobody;
    return place == Place::kHost ? Filler::kHost : Filler::kGpu;
  };
  return {view.pooled() ? Filler::kGpu : owner(view.places.rows), owner(view.places.found)};
}

// Kernels reach pinned memory too, so one list serves both fillers.
MissArrays GpuPass::MissesOf(const View& view) const {
  return FillersOf(view).Include(Filler::kHost) ? scratch_.host_misses.From(view.slice.at.keys)
                                                : scratch_.device_misses.From(view.slice.at.keys);
}

void GpuPass::FillOnHost(const internal::MissRun& run, const internal::RowBatch& fetched) const {
  const View view = ViewOf(run.slice);
  const RowFormat& format = view.format;
  const Fillers fillers = FillersOf(view);
  const MissArrays missed = MissesOf(view);
  const RowArray rows = ResultOf(view);
  uint8_t* const found = FoundOf(view);
  for (const Miss miss : std::span(missed.misses, scratch_.CountersOf(run.slice).misses)) {
    const size_t i = missed.rank_of_leader[miss.leader] - run.first;
    if (i >= run.count) continue;
    if (fillers.found == Filler::kHost) found[miss.position] = fetched.found[i];
    if (fillers.rows != Filler::kHost) continue;
    const RowArray row = internal::SomeRows(rows, format.dim, miss.position, 1);
    if (lookup_.query.unknown == UnknownKeys::kZeros && fetched.found[i] == 0) {
      std::memset(row.data(), 0, row.size() * row.item_bytes());
    } else {
      internal::UnpackRowsTo(format.dtype, format.dim, &fetched.rows[i * format.words], row);
    }
  }
}

// One copy for all tables, from the first run whose rows the GPU needs to the last.
absl::Status GpuPass::SendFetchedRows(std::span<const internal::MissRun> runs) const {
  size_t begin = SIZE_MAX;
  size_t end = 0;
  for (const internal::MissRun& run : runs) {
    const View view = ViewOf(run.slice);
    if (FillersOf(view).rows != Filler::kGpu) continue;
    begin = std::min(begin, run.word_at);
    end = run.word_at + run.count * view.format.words;
  }
  return scratch_.fetched.Send(end, lookup_.stream, begin);
}

absl::Status GpuPass::QueueFills(std::span<const internal::MissRun> runs) {
  const bool zero_unknown = lookup_.query.unknown == UnknownKeys::kZeros;
  const bool needs_found = zero_unknown || std::ranges::any_of(runs, [&](const auto& run) {
                             return FillersOf(ViewOf(run.slice)).found == Filler::kGpu;
                           });
  HOTROW_RETURN_IF_ERROR(SendFetchedRows(runs));
  HOTROW_RETURN_IF_ERROR(scratch_.fetched_found.Send(
      needs_found ? runs.back().key_at + runs.back().count : 0, lookup_.stream));

  uint64_t floats = 0;
  for (const internal::MissRun& run : runs)
    floats += uint64_t{scratch_.CountersOf(run.slice).misses} * ViewOf(run.slice).format.dim;
  std::vector<FillJob> jobs;
  jobs.reserve(runs.size());
  for (const internal::MissRun& run : runs) {
    const View view = ViewOf(run.slice);
    const Fillers fillers = FillersOf(view);
    const RowFormat format = view.pooled() ? RowFormat::Verbatim(view.format.words) : view.format;
    const RowArray rows = view.pooled()
                              ? RowArray(scratch_.gathered.data() + view.slice.at.gathered_words,
                                         view.slice.keys * format.dim)
                              : ResultOf(view);
    const uint32_t stride = internal::StrideOf(rows, format.dim);
    jobs.push_back(
        {.lists = MissesOf(view),
         .fetched = scratch_.fetched.device.data() + run.word_at,
         .fetched_found = needs_found ? scratch_.fetched_found.device.data() + run.key_at : nullptr,
         .found = fillers.found == Filler::kGpu ? FoundOf(view) : nullptr,
         .rows = fillers.rows == Filler::kGpu ? rows.data() : nullptr,
         .stride = stride,
         .miss_count = scratch_.CountersOf(run.slice).misses,
         .first_rank = static_cast<uint32_t>(run.first),
         .fetched_count = static_cast<uint32_t>(run.count),
         .format = format,
         .shape = ShapeFor(format.dim, RowsAreAligned(rows.data(), rows.dtype(), stride), floats),
         .rows_dtype = rows.dtype()});
  }
  FillArgs args = {.zeros = zero_unknown ? lookup_.cache.zeros : nullptr,
                   .has_halves = HasHalves()};
  HOTROW_RETURN_IF_ERROR(List<FillJob>(jobs, scratch_.fill_jobs, args.list));
  return CudaStatus(LaunchFill(args, lookup_.stream), "fill in the missed rows");
}

absl::Status GpuPass::PoolDeferred() {
  // Each keeps its place in the list, by which its tile sums are found.
  std::vector<LookupJob> jobs = scratch_.jobs;
  for (size_t i = 0; i < jobs.size(); ++i) {
    if (!ViewOf(i).pooled() || scratch_.MissedBy(i).empty()) jobs[i].bags = jobs[i].count = 0;
  }
  while (!jobs.empty() && jobs.back().blocks() == 0) jobs.pop_back();
  LookupArgs args = ArgsWithoutJobs();
  HOTROW_RETURN_IF_ERROR(List<LookupJob>(jobs, scratch_.deferred_jobs, args.list));
  return CudaStatus(LaunchDeferred(args, lookup_.stream), "pool rows");
}

bool GpuPass::HostAwaitsFills() const {
  for (size_t i = 0; i < slices_.size(); ++i) {
    if (scratch_.MissedBy(i).empty()) continue;
    const View view = ViewOf(i);
    const Fillers fillers = FillersOf(view);
    if ((fillers.rows == Filler::kGpu && HostReads(view.places.rows)) ||
        (fillers.found == Filler::kGpu && HostReads(view.places.found)))
      return true;
  }
  return false;
}

void GpuPass::Deliver() const {
  for (size_t i = 0; i < slices_.size(); ++i) {
    const View view = ViewOf(i);
    if (view.places.rows == Place::kHost)
      internal::ConvertRows(ResultOf(view), view.rows(), view.format.dim);
    if (view.places.found == Place::kHost)
      std::copy_n(FoundOf(view), view.slice.keys, view.part.found.data() + view.slice.first_key);
  }
}

bool GpuPass::HasHalves() const {
  return std::ranges::any_of(scratch_.jobs,
                             [](const LookupJob& job) { return job.result_dtype != Dtype::kFp32; });
}

RowArray GpuPass::ResultOf(const View& view) const {
  const RowArray rows = view.rows();
  if (view.places.rows != Place::kHost) return rows;
  return {rows.dtype(), scratch_.host_result.data() + view.slice.at.staged_words, rows.size()};
}

uint8_t* GpuPass::FoundOf(const View& view) const {
  return OnGpu(view.part.found, view.places.found, view.slice.first_key, scratch_.host_found.data(),
               view.slice.at.keys);
}

LookupJob GpuPass::JobOf(const View& view) const {
  const internal::Slice& slice = view.slice;
  const size_t part_bags = view.part.offsets.size();
  const KeyArray keys =
      OnGpu(view.keys(), view.places.keys, scratch_.keys.device.data(), slice.at.keys);
  const OffsetArray offsets =
      OnGpu(view.offsets(), view.places.offsets, scratch_.offsets.device.data(), slice.at.offsets);
  const RowArray result = ResultOf(view);
  return {.keys = keys.data(),
          .result = result.data(),
          .found = FoundOf(view),
          .offsets = offsets.data(),
          .weights = OnGpu(view.part.weights, view.places.weights, slice.first_key,
                           scratch_.weights.device.data(), slice.at.keys),
          .first_key = static_cast<int64_t>(slice.first_key),
          .part_keys = std::ssize(view.part.keys),
          .bags = slice.bags,
          .count = static_cast<uint32_t>(slice.keys),
          .key_at = static_cast<uint32_t>(slice.at.keys),
          .gathered_at = static_cast<uint32_t>(slice.at.gathered_words),
          .stride = static_cast<uint32_t>(internal::StrideOf(result, view.format.dim)),
          .format = view.format,
          .table = static_cast<uint16_t>(view.part.index),
          .result_dtype = result.dtype(),
          .mean = view.part.pooling == Pooling::kMean,
          .has_first_bag = slice.first_bag == 0,
          .has_last_bag = slice.first_bag + slice.bags == part_bags,
          .lists_for_host = FillersOf(view).Include(Filler::kHost),
          .int32_keys = keys.is_int32(),
          .int32_offsets = offsets.is_int32(),
          .are_lengths = !offsets.empty() && view.part.offsets.are_lengths()};
}

LookupArgs GpuPass::ArgsWithoutJobs() const {
  const auto carried_by = [rows = scratch_.carried.data()](uint64_t pass) {
    return rows == nullptr ? nullptr : rows + pass % 2 * kMaxDim;
  };
  const auto tiles = static_cast<uint32_t>(TilesPerJob());
  return {.cache = lookup_.cache,
          .moment = {scratch_.passes, lookup_.query.parts[0].floor.shards},
          .limits_by_shard = scratch_.floors.device.data(),
          .zero_unknown = lookup_.query.unknown == UnknownKeys::kZeros,
          .masks = lookup_.query.listener != nullptr,
          .has_halves = HasHalves(),
          .tiles_per_job = tiles,
          .cells = scratch_.cells.data(),
          .device_lists = scratch_.device_misses.From(0),
          .host_lists = scratch_.host_misses.From(0),
          .distinct_keys = scratch_.keys.host.data(),
          .deferred = scratch_.deferred.data(),
          .gathered = scratch_.gathered.data(),
          .carried_in = carried_by(scratch_.passes - 1),
          .carried_out = carried_by(scratch_.passes),
          .tile_sums = tiles == 0 ? nullptr : scratch_.tile_sums.data(),
          .arrivals = scratch_.arrivals.data(),
          .counters = scratch_.counters.data(),
          .reported = scratch_.host_counters.data(),
          .outcome = scratch_.host_outcome.data()};
}

}  // namespace hotrow::gpu
