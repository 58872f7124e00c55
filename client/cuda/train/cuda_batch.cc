#include "client/cuda/train/cuda_batch.h"

#include <algorithm>
#include <functional>
#include <map>

#include "client/cache/bag_checks.h"
#include "client/cache/row_arrays.h"
#include "client/cuda/caller_memory.h"
#include "client/cuda/copy_shape.h"
#include "client/cuda/train/batch_memory.h"
#include "client/cuda/train/copy_kernels.h"
#include "client/cuda/train/forward_kernel.h"
#include "client/cuda/train/route_kernels.h"
#include "client/cuda/train/step_kernels.h"
#include "common/row_ops.h"
#include "common/status.h"

namespace hotrow::gpu::train {
namespace {

using internal::BatchPart;
using internal::StreamHandle;

static_assert(kPieceTerms == internal::kSumPiece && kMaxRowStride < 1U << 24);

template <typename Array>
size_t BytesOf(const Array& array) {
  return array.size() * ItemBytes(array);
}

// The user's arrays that one kernel copies. Those in host memory are uploaded first.
class ArrayCopies {
 public:
  explicit ArrayCopies(int ordinal) : ordinal_(ordinal) {}

  // `job` lacks only its source.
  absl::Status AddGradients(const ConstRowArray& rows, ArrayCopy job) {
    HOTROW_ASSIGN_OR_RETURN(const Place place, Locate(rows, ordinal_, "gradients"));
    if (place == Place::kNowhere) return absl::OkStatus();
    job.from = rows.data();
    job.values = rows.size();
    job.stride = place == Place::kHost ? job.dim : internal::StrideOf(rows, job.dim);
    job.dtype = rows.dtype();
    converts_ |= job.dtype != Dtype::kFp32 || job.stride != job.dim;
    if (place == Place::kHost) {
      from_host_.emplace_back(jobs_.size(), rows);
      host_bytes_ += StreamCall::Room<char>(BytesOf(rows));
    }
    jobs_.push_back(job);
    return absl::OkStatus();
  }

  // For floats that are known to be on the device.
  void Add(const ArrayCopy& job) { jobs_.push_back(job); }

  size_t upload_bytes() const { return host_bytes_ + StreamCall::Room<ArrayCopy>(jobs_.size()); }

  absl::Status Queue(StreamCall& call, FaultRecord* faults) {
    for (const std::pair<size_t, ConstRowArray>& upload : from_host_) {
      ArrayCopy& job = jobs_[upload.first];
      job.from = call.Add(BytesOf(upload.second), [&](void* to) {
        internal::ConvertRows(upload.second, {job.dtype, to, job.values}, job.dim);
      });
    }
    const Jobs<ArrayCopy> jobs = call.AddJobs(jobs_);
    HOTROW_RETURN_IF_ERROR(call.Upload());
    return CudaStatus(LaunchCopyArrays(jobs, converts_, faults, call.stream()),
                      "copy a batch's arrays");
  }

 private:
  const int ordinal_;
  std::vector<ArrayCopy> jobs_;
  std::vector<std::pair<size_t, ConstRowArray>> from_host_;  // A job, and its source.
  size_t host_bytes_ = 0;
  bool converts_ = false;
};

// Keys are de-duplicated and sorted on the batch's own stream, beside the caller's work.
class CudaBatch final : public internal::DeviceBatch {
 public:
  explicit CudaBatch(Context& context) : context_(context), gpu_(context.ordinal) {}

  absl::Status Open() {
    const ScopedDevice device(context_.ordinal);
    HOTROW_RETURN_IF_ERROR(device.status());
    HOTROW_RETURN_IF_ERROR(CudaStatus(
        cudaDeviceGetAttribute(&multiprocessors_, cudaDevAttrMultiProcessorCount, context_.ordinal),
        "count multiprocessors"));
    HOTROW_RETURN_IF_ERROR(gpu_->stream.Create());
    return gpu_->last_use.Create();
  }

  absl::Status Load(std::span<const BatchPart> parts, StreamHandle stream) override {
    StreamCall call(context_.ordinal, context_.conveyor);
    deduplicated_ = is_by_owner_ = false;
    parts_.assign(parts.begin(), parts.end());
    HOTROW_RETURN_IF_ERROR(gpu_->memory.LayOut(parts, context_.tables));
    if (parts.empty()) return gpu_->last_use.Precede(static_cast<cudaStream_t>(stream));

    HOTROW_RETURN_IF_ERROR(CopyParts(call, stream));
    return InTurn(gpu_->stream.get(), [&] {
      return CudaStatus(LaunchNumbering(view(), gpu_->memory.distinct(), gpu_->stream.get()),
                        "de-duplicate keys");
    });
  }

  absl::StatusOr<internal::Distinct> Deduplicate(Deadline deadline) override {
    table_ends_.assign(context_.tables.size(), 0);
    const DistinctView& report = gpu_->memory.distinct();
    uint32_t count = 0;
    if (!parts_.empty()) {
      const ScopedDevice device(context_.ordinal);
      HOTROW_RETURN_IF_ERROR(device.status());
      HOTROW_RETURN_IF_ERROR(gpu_->last_use.Wait(deadline));
      if (report.reported_findings->wrong_offsets != 0) return NameWrongOffsets(deadline);
      has_empty_bags_ = report.reported_findings->empty_bags != 0;
      uint32_t most = 0;
      for (size_t table = 0, part = 0; table < table_ends_.size(); ++table) {
        const uint32_t before = count;
        while (part < parts_.size() && parts_[part].index == table)
          count = report.part_ends[part++];
        most = std::max(most, count - before);
        table_ends_[table] = count;
      }
      HOTROW_RETURN_IF_ERROR(InTurn(gpu_->stream.get(), [&] {
        return CudaStatus(LaunchListTerms(view(), report, most, gpu_->stream.get()), "sort keys");
      }));
    }
    deduplicated_ = true;
    return internal::Distinct{
        {view().distinct_keys, count}, {report.first_positions, count}, table_ends_};
  }

  absl::StatusOr<internal::KeysByOwner> SortByOwner(uint32_t ranks, Deadline deadline) override {
    HOTROW_CHECK(deduplicated_);
    const size_t runs = ranks * table_ends_.size();
    if (distinct() == 0) return internal::KeysByOwner{.ends = std::vector<uint32_t>(runs)};
    StreamCall call(context_.ordinal, context_.conveyor);
    HOTROW_RETURN_IF_ERROR(
        call.Begin(gpu_->stream.get(), StreamCall::Room<uint32_t>(table_ends_.size())));
    HOTROW_ASSIGN_OR_RETURN(void* const landing,
                            call.Landing(distinct() * sizeof(Key) + runs * sizeof(uint32_t)));
    Key* const keys = static_cast<Key*>(landing);
    auto* const ends = reinterpret_cast<uint32_t*>(keys + distinct());
    const SortByOwnerArgs args = {
        route(), ranks, static_cast<uint32_t>(table_ends_.size()), call.Add<uint32_t>(table_ends_),
        keys,    ends};
    HOTROW_RETURN_IF_ERROR(call.Upload());
    HOTROW_RETURN_IF_ERROR(InTurn(call.stream(), [&] {
      return CudaStatus(LaunchSortByOwner(args, call.stream()), "sort keys by their owners");
    }));
    HOTROW_RETURN_IF_ERROR(call.Wait(deadline));
    is_by_owner_ = true;
    return internal::KeysByOwner{{keys, keys + distinct()}, {ends, ends + runs}};
  }

  absl::StatusOr<std::span<float* const>> Addresses(std::span<const internal::PackedRun> runs,
                                                    StreamHandle stream) override {
    std::vector<AddressRun> jobs;
    jobs.reserve(runs.size());
    for (const internal::PackedRun& run : runs) {
      jobs.push_back({.packed = run.packed, .count = run.count, .words = run.words});
    }
    StreamCall call(context_.ordinal, context_.conveyor);
    HOTROW_RETURN_IF_ERROR(call.Begin(stream, StreamCall::Room<AddressRun>(jobs.size())));
    const AddressArgs args = {route(), is_by_owner_, call.AddJobs(jobs)};
    HOTROW_CHECK(deduplicated_ && args.runs.threads == distinct());
    HOTROW_RETURN_IF_ERROR(call.Upload());
    HOTROW_RETURN_IF_ERROR(InTurn(call.stream(), [&] {
      return CudaStatus(LaunchAddresses(args, call.stream()), "place a batch's keys");
    }));
    return std::span<float* const>(args.route.addresses, distinct());
  }

  absl::Status Pool(std::span<float* const> rows, std::span<const RowArray> results,
                    StreamHandle stream, Deadline deadline) override {
    HOTROW_CHECK(deduplicated_ && rows.size() == distinct() && results.size() == parts_.size());
    StreamCall call(context_.ordinal, context_.conveyor);
    std::vector<PartResult> jobs;
    std::vector<std::pair<size_t, size_t>> staged;  // A part, and its place in the landing.
    size_t staged_bytes = 0;
    bool waits = false;
    for (size_t i = 0; i < parts_.size(); ++i) {
      HOTROW_ASSIGN_OR_RETURN(const Place place, Locate(results[i], context_.ordinal, "rows"));
      jobs.push_back(ResultJob(i, results[i]));
      waits |= place == Place::kHost || place == Place::kManaged;
      if (place != Place::kHost) continue;
      staged.emplace_back(i, staged_bytes);
      staged_bytes += StreamCall::Room<char>(BytesOf(results[i]));
    }
    void* landing = nullptr;
    if (!staged.empty()) {
      HOTROW_ASSIGN_OR_RETURN(landing, call.Landing(staged_bytes));
    }
    const auto landed = [&](size_t part, size_t at) {
      return RowArray(results[part].dtype(), static_cast<char*>(landing) + at,
                      results[part].size());
    };
    for (const auto& [part, at] : staged) jobs[part] = ResultJob(part, landed(part, at));

    ForwardArgs args = {};
    ParcelPacker packer;
    PlanForward(jobs, multiprocessors_, packer, args);
    HOTROW_ASSIGN_OR_RETURN(args.rows, Send(call, stream, rows, packer, args.parcel));
    HOTROW_RETURN_IF_ERROR(InTurn(call.stream(), [&] {
      return CudaStatus(LaunchForward(args, call.stream()), "pool rows");
    }));
    if (waits) HOTROW_RETURN_IF_ERROR(call.Wait(deadline));
    for (const auto& [part, at] : staged) {
      internal::ConvertRows(landed(part, at), results[part], jobs[part].dim);
    }
    return absl::OkStatus();
  }

  absl::Status KeepGradients(std::span<const ConstRowArray> gradients, float* kept,
                             StreamHandle stream) override {
    HOTROW_CHECK(deduplicated_ && gradients.size() == parts_.size());
    StreamCall call(context_.ordinal, context_.conveyor);
    ArrayCopies copies(context_.ordinal);
    for (size_t i = 0; i < parts_.size(); ++i) {
      const PartLayout& part = gpu_->memory.parts()[i];
      HOTROW_RETURN_IF_ERROR(
          copies.AddGradients(gradients[i], GradientCopy(i, kept + parts_[i].gradient_at)));
      if (!part.weighted) continue;
      copies.Add({.from = view().weights + part.first_position,
                  .values = part.keys,
                  .checked_table = part.table + 1});
    }
    HOTROW_RETURN_IF_ERROR(call.Begin(stream, copies.upload_bytes()));
    return WithFaults(call.stream(), [&] { return copies.Queue(call, context_.faults.data()); });
  }

  // The step reads 16 bits only by whole quads, and only if all gradients have the same. Those of a
  // mean are better widened by the copy that divides them, and misaligned columns aligned by one.
  bool Borrow(std::span<const ConstRowArray> gradients) override {
    const ScopedDevice device(context_.ordinal);
    for (size_t i = 0; i < gradients.size(); ++i) {
      const ConstRowArray& array = gradients[i];
      const absl::StatusOr<Place> place = Locate(array, context_.ordinal, "gradients");
      if (!place.ok() || HostReads(*place) || array.dtype() != gradients[0].dtype()) return false;
      const uint32_t dim = gpu_->memory.parts()[i].dim;
      if (internal::IsPlain(array, dim)) continue;
      const bool has_quads = dim % kQuad == 0;
      if (has_quads && !RowsAreAligned(array.data(), array.dtype(), internal::StrideOf(array, dim)))
        return false;
      if (array.dtype() != Dtype::kFp32 && (!has_quads || parts_[i].pooling == Pooling::kMean))
        return false;
    }
    return true;
  }

  absl::Status Sum(const internal::Gradients& gradients, std::span<float* const> sums,
                   StreamHandle stream) override {
    StepArgs args = {};
    return AddGradients(args, gradients, sums, {}, stream);
  }

  absl::Status Step(const internal::Gradients& gradients, std::span<float* const> rows,
                    std::span<float*> stepped, std::span<const double> lrs, float divisor,
                    StreamHandle stream) override {
    HOTROW_CHECK(lrs.size() == context_.tables.size() && stepped.size() == rows.size());
    StepArgs args = {.stepped = stepped.data(), .divisor = divisor};
    return AddGradients(args, gradients, rows, lrs, stream);
  }

 private:
  struct Resources {
    BatchMemory memory;
    Stream stream;
    Event last_use;
  };

  const BatchView& view() const { return gpu_->memory.view(); }
  size_t distinct() const { return table_ends_.empty() ? 0 : table_ends_.back(); }
  RouteView route() const {
    return {view(), gpu_->memory.distinct(), static_cast<uint32_t>(distinct())};
  }

  absl::Status InTurn(cudaStream_t stream, absl::FunctionRef<absl::Status()> queue) {
    return gpu_->last_use.Chain(stream, queue);
  }

  absl::Status WithFaults(cudaStream_t stream, absl::FunctionRef<absl::Status()> queue) {
    return InTurn(stream, [&] { return context_.faults_used.Chain(stream, queue); });
  }

  // It lacks only its source.
  ArrayCopy GradientCopy(size_t i, float* to) const {
    const PartLayout& part = gpu_->memory.parts()[i];
    const bool mean = parts_[i].pooling == Pooling::kMean;
    return {.to = to,
            .checked_table = part.table + 1,
            .dim = part.dim,
            .offsets = mean ? view().offsets + part.first_offset : nullptr,
            .bags = part.offsets,
            .keys = part.keys};
  }

  // A mean's gradient is divided each time that it is read. If its bags have several keys, it is
  // quicker to divide it once into a copy, where there is room for one.
  absl::Status DivideMeansOnce(std::span<const ConstRowArray> borrowed,
                               std::span<PartGradient> parts, StreamHandle stream) {
    constexpr uint64_t kLeastKeysPerBag = 4;
    std::vector<std::pair<size_t, size_t>> chosen;  // A part, and its place in the copy.
    size_t bytes = 0;
    for (size_t i = 0; i < parts.size(); ++i) {
      const PartLayout& part = gpu_->memory.parts()[i];
      if (!parts[i].divided || part.keys < kLeastKeysPerBag * part.offsets) continue;
      chosen.emplace_back(i, bytes / sizeof(float));
      bytes += StreamCall::Room<float>(borrowed[i].size());
    }
    if (bytes == 0) return absl::OkStatus();
    StreamCall call(context_.ordinal, context_.conveyor);
    RawBuffer& divided = context_.scratch;
    if (bytes > divided.bytes() && !divided.Reserve(bytes * 3 / 2).ok()) return absl::OkStatus();
    ArrayCopies copies(context_.ordinal);
    for (const auto& [i, at] : chosen) {
      float* const copy = static_cast<float*>(divided.data()) + at;
      HOTROW_RETURN_IF_ERROR(copies.AddGradients(borrowed[i], GradientCopy(i, copy)));
      parts[i].rows = copy;
      parts[i].stride = gpu_->memory.parts()[i].dim;
      parts[i].divided = false;
    }
    HOTROW_RETURN_IF_ERROR(call.Begin(stream, copies.upload_bytes()));
    return WithFaults(call.stream(), [&] { return copies.Queue(call, context_.faults.data()); });
  }

  // Begins the call, and uploads what it must. Returns where the addresses are on the device.
  absl::StatusOr<float* const*> Send(StreamCall& call, StreamHandle stream,
                                     std::span<float* const> addresses, const ParcelPacker& packer,
                                     Parcel& parcel) const {
    HOTROW_ASSIGN_OR_RETURN(const AddressList list, AddressList::Of(addresses, context_.ordinal));
    HOTROW_RETURN_IF_ERROR(call.Begin(stream, list.upload_bytes() + StreamCall::Room(packer)));
    float* const* const sent = call.Add(list);
    call.Fill(parcel, packer);
    HOTROW_RETURN_IF_ERROR(call.Upload());
    return sent;
  }

  absl::Status CopyParts(StreamCall& call, StreamHandle stream) {
    std::vector<GivenPart> given(parts_.size());
    std::vector<std::function<void()>> uploads;
    size_t upload_bytes = 0;
    bool any_on_device = false;
    const auto locate = [&](const auto& array, std::string_view what,
                            const void*& readable) -> absl::Status {
      HOTROW_ASSIGN_OR_RETURN(const Place place, Locate(array, context_.ordinal, what));
      readable = array.data();
      any_on_device |= place == Place::kDevice || place == Place::kManaged;
      if (place != Place::kHost) return absl::OkStatus();
      const std::span bytes(static_cast<const char*>(readable), BytesOf(array));
      upload_bytes += StreamCall::Room<char>(bytes.size());
      uploads.emplace_back([&call, &readable, bytes] { readable = call.Add(bytes); });
      return absl::OkStatus();
    };
    for (size_t i = 0; i < parts_.size(); ++i) {
      given[i] = {.layout = gpu_->memory.parts()[i],
                  .int32_keys = parts_[i].keys.is_int32(),
                  .int32_offsets = parts_[i].offsets.is_int32(),
                  .are_lengths = parts_[i].offsets.are_lengths()};
      HOTROW_RETURN_IF_ERROR(locate(parts_[i].keys, "keys", given[i].keys));
      HOTROW_RETURN_IF_ERROR(locate(parts_[i].offsets, "offsets", given[i].offsets));
      HOTROW_RETURN_IF_ERROR(locate(parts_[i].weights, "weights", given[i].weights));
    }
    LoadArgs args = {view(), gpu_->memory.distinct()};
    ParcelPacker packer;
    args.tiles = packer.Add(gpu_->memory.tiles());
    if (!any_on_device) {
      HOTROW_RETURN_IF_ERROR(gpu_->last_use.Precede(static_cast<cudaStream_t>(stream)));
    }
    // Arrays in host memory need not queue behind the caller's work.
    HOTROW_RETURN_IF_ERROR(call.Begin(
        any_on_device ? stream : gpu_->stream.get(),
        upload_bytes + packer.bytes().size() + StreamCall::Room<GivenPart>(given.size() + 1)));
    for (const std::function<void()>& upload : uploads) upload();
    args.parts = packer.Add(given);
    call.Fill(args.parcel, packer);
    HOTROW_RETURN_IF_ERROR(call.Upload());
    return InTurn(call.stream(), [&] {
      return CudaStatus(LaunchLoad(args, call.stream()), "copy a batch's arrays");
    });
  }

  absl::Status NameWrongOffsets(Deadline deadline) {
    StreamCall call(context_.ordinal, context_.conveyor);
    HOTROW_RETURN_IF_ERROR(call.Begin(gpu_->stream.get(), 0));
    std::vector<int64_t> offsets(view().offset_count);
    HOTROW_RETURN_IF_ERROR(
        call.Download(offsets.data(), view().offsets, offsets.size() * sizeof(int64_t), deadline));
    for (size_t i = 0; i < parts_.size(); ++i) {
      const PartLayout& at = gpu_->memory.parts()[i];
      const TableLookup given = internal::LookupOf(parts_[i]);
      TableLookup loaded = given;
      loaded.offsets = std::span(offsets).subspan(at.first_offset, at.offsets);
      if (absl::Status status = internal::CheckOffsets(loaded); !status.ok()) {
        return given.offsets.are_lengths() ? internal::WrongBags(given) : status;
      }
    }
    return absl::InternalError("the GPU refused offsets that are right");
  }

  PartResult ResultJob(size_t i, const RowArray& result) const {
    const PartLayout& part = gpu_->memory.parts()[i];
    const Pooling pooling = parts_[i].pooling;
    return {.result = result.data(),
            .numbers = view().numbers + part.first_position,
            .offsets = pooling != Pooling::kNone ? view().offsets + part.first_offset : nullptr,
            .weights = part.weighted ? view().weights + part.first_position : nullptr,
            .keys = part.keys,
            .bags = part.offsets,
            .dim = part.dim,
            .stride = static_cast<uint32_t>(internal::StrideOf(result, part.dim)),
            .dtype = context_.tables[parts_[i].index].dtype,
            .result_dtype = result.dtype(),
            .mean = pooling == Pooling::kMean};
  }

  TableStep TableJob(const BatchMemory::Table& table, std::span<const double> lrs) const {
    const PartLayout& part = gpu_->memory.parts()[table.first_part];
    const TableSpec& spec = context_.tables[part.table];
    const uint32_t first_number = part.table == 0 ? 0 : table_ends_[part.table - 1];
    return {.slots = table.slots,
            .seed = spec.seed,
            .constants = ConstantsOf(spec, lrs.empty() ? 0 : lrs[part.table]),
            .table = part.table,
            .first_part = table.first_part,
            .parts = table.parts,
            .first_position = part.table_begin,
            .terms = part.table_end - part.table_begin,
            .first_number = first_number,
            .count = table_ends_[part.table] - first_number,
            .dim = part.dim,
            .dtype = spec.dtype,
            .optimizer = lrs.empty() ? Optimizer::kNone : spec.optimizer,
            .aligned = part.dim % kQuad == 0,
            .read_once = true};
  }

  // `lrs` is empty unless rows are to be stepped, and then `args` has what only a step needs.
  absl::Status AddGradients(StepArgs& args, const internal::Gradients& gradients,
                            std::span<float* const> addresses, std::span<const double> lrs,
                            StreamHandle stream) {
    const bool borrowed = !gradients.borrowed.empty();
    HOTROW_CHECK(deduplicated_ && addresses.size() == distinct());
    HOTROW_CHECK(!borrowed || gradients.borrowed.size() == parts_.size());
    if (borrowed) args.gradient_dtype = gradients.borrowed[0].dtype();
    const uint32_t values_per_word = args.gradient_dtype == Dtype::kFp32 ? 1 : 2;
    std::vector<PartGradient> parts;
    for (size_t i = 0; i < parts_.size(); ++i) {
      const PartLayout& part = gpu_->memory.parts()[i];
      const size_t stride =
          borrowed ? internal::StrideOf(gradients.borrowed[i], part.dim) : part.dim;
      parts.push_back({.rows = borrowed ? static_cast<const float*>(gradients.borrowed[i].data())
                                        : gradients.kept + parts_[i].gradient_at,
                       .first_source = part.first_source,
                       .stride = static_cast<uint32_t>(stride) / values_per_word,
                       .weighted = part.weighted,
                       .divided = borrowed && parts_[i].pooling == Pooling::kMean});
    }
    HOTROW_RETURN_IF_ERROR(DivideMeansOnce(gradients.borrowed, parts, stream));
    std::vector<TableStep> tables;
    std::map<Optimizer, BlockMap> launches;
    for (const BatchMemory::Table& table : gpu_->memory.tables()) {
      TableStep& job = tables.emplace_back(TableJob(table, lrs));
      launches[job.optimizer] = {};
      for (uint32_t i = table.first_part; i < table.first_part + table.parts; ++i) {
        job.aligned &=
            RowsAreAligned(parts[i].rows, args.gradient_dtype, parts[i].stride * values_per_word);
        job.read_once &= parts_[i].pooling == Pooling::kNone;
        job.divides |= parts[i].divided;
      }
    }
    ParcelPacker packer;
    for (auto& [optimizer, blocks] : launches)
      blocks = packer.Add(PlanStep(optimizer, tables, multiprocessors_));
    args.tables = packer.Add(tables);
    args.parts = packer.Add(parts);
    args.batch = view();
    args.faults = context_.faults.data();
    args.checks = borrowed;

    StreamCall call(context_.ordinal, context_.conveyor);
    HOTROW_ASSIGN_OR_RETURN(args.addresses, Send(call, stream, addresses, packer, args.parcel));
    const auto launch = [&] {
      cudaError_t error = cudaSuccess;
      if (borrowed && has_empty_bags_) error = LaunchCheckEmptyBags(args, call.stream());
      for (const auto& [optimizer, blocks] : launches) {
        args.blocks = blocks;
        if (error == cudaSuccess) error = LaunchStep(optimizer, args, call.stream());
      }
      return CudaStatus(error, lrs.empty() ? "add gradients" : "step rows");
    };
    return WithFaults(call.stream(), launch);
  }

  Context& context_;
  OnGpu<Resources> gpu_;
  int multiprocessors_ = 0;
  std::vector<BatchPart> parts_;  // After Load, only the sizes of their arrays mean anything.
  std::vector<uint32_t> table_ends_;
  bool has_empty_bags_ = false;
  bool is_by_owner_ = false;
  bool deduplicated_ = false;  // Kernels trust the offsets from then on.
};

}  // namespace

absl::Status PreloadSorts(Context& context, cudaStream_t stream) {
  constexpr uint32_t kMany = 16384;  // More than one block sorts alone.
  constexpr size_t kArrayBytes = kMany * sizeof(uint32_t);
  PrimitiveScratch scratch = {};
  HOTROW_RETURN_IF_ERROR(CudaStatus(PrimitiveScratchBytes(kMany, scratch.bytes), "plan a sort"));
  HOTROW_RETURN_IF_ERROR(context.scratch.Reserve(3 * kArrayBytes + scratch.bytes));
  auto* const zeros = static_cast<uint32_t*>(context.scratch.data());
  const Pairs sorted = {zeros + kMany, zeros + size_t{2} * kMany};
  scratch.data = static_cast<char*>(context.scratch.data()) + 3 * kArrayBytes;
  return context.faults_used.Chain(stream, [&] {
    cudaError_t error = cudaMemsetAsync(zeros, 0, kArrayBytes, stream);
    for (const uint32_t count : {2U, kMany}) {
      if (error == cudaSuccess)
        error = SortPairs({zeros, zeros}, sorted, count, 16, scratch, stream);
    }
    return CudaStatus(error, "load the kernels that sort");
  });
}

absl::StatusOr<std::unique_ptr<internal::DeviceBatch>> NewCudaBatch(Context& context) {
  auto batch = std::make_unique<CudaBatch>(context);
  HOTROW_RETURN_IF_ERROR(batch->Open());
  return batch;
}

}  // namespace hotrow::gpu::train
