#include "client/cuda/train/cuda_batch.h"

#include <algorithm>

#include "client/cache/bag_checks.h"
#include "client/cuda/caller_memory.h"
#include "client/cuda/train/batch_memory.h"
#include "client/cuda/train/copy_kernels.h"
#include "client/cuda/train/forward_kernel.h"
#include "client/cuda/train/step_kernels.h"
#include "common/row_ops.h"
#include "common/status.h"

namespace hotrow::gpu::train {
namespace {

using internal::BatchPart;
using internal::StreamHandle;

static_assert(kPieceTerms == internal::kSumPiece);

// The user's arrays that one kernel copies. Those in host memory are uploaded first.
class ArrayCopies {
 public:
  explicit ArrayCopies(int ordinal) : ordinal_(ordinal) {}

  // `job` lacks only its source.
  template <typename T>
  absl::Status Add(std::span<const T> array, std::string_view what, ArrayCopy job) {
    HOTROW_ASSIGN_OR_RETURN(const Place place, Locate(array, ordinal_, what));
    job.from = reinterpret_cast<const float*>(array.data());
    job.words = array.size_bytes() / sizeof(float);
    if (place == Place::kHost) {
      from_host_.push_back(jobs_.size());
      host_bytes_ += StreamCall::Room<T>(array.size());
    }
    if (place != Place::kNowhere) jobs_.push_back(job);
    return absl::OkStatus();
  }

  // For an array that is known to be on the device.
  void Add(const ArrayCopy& job) { jobs_.push_back(job); }

  bool all_from_host() const { return from_host_.size() == jobs_.size(); }
  size_t upload_bytes() const { return host_bytes_ + StreamCall::Room<ArrayCopy>(jobs_.size()); }

  absl::Status Queue(StreamCall& call, FaultRecord* faults) {
    for (const size_t i : from_host_) {
      ArrayCopy& job = jobs_[i];
      job.from =
          reinterpret_cast<const float*>(call.Add(std::as_bytes(std::span(job.from, job.words))));
    }
    const Jobs<ArrayCopy> jobs = call.AddJobs(jobs_);
    HOTROW_RETURN_IF_ERROR(call.Upload());
    return CudaStatus(LaunchCopyArrays(jobs, faults, call.stream()), "copy a batch's arrays");
  }

 private:
  const int ordinal_;
  std::vector<ArrayCopy> jobs_;
  std::vector<size_t> from_host_;
  size_t host_bytes_ = 0;
};

// Keys are de-duplicated and sorted on the batch's own stream, beside the caller's work.
class CudaBatch final : public internal::DeviceBatch {
 public:
  explicit CudaBatch(Context& context) : context_(context), gpu_(context.ordinal) {}

  absl::Status Open() {
    const ScopedDevice device(context_.ordinal);
    HOTROW_RETURN_IF_ERROR(device.status());
    HOTROW_RETURN_IF_ERROR(gpu_->stream.Create());
    return gpu_->last_use.Create();
  }

  absl::Status Load(std::span<const BatchPart> parts, StreamHandle stream) override {
    StreamCall call(context_.ordinal, context_.conveyor);
    deduplicated_ = false;
    parts_.assign(parts.begin(), parts.end());
    HOTROW_RETURN_IF_ERROR(gpu_->last_use.Precede(static_cast<cudaStream_t>(stream)));
    HOTROW_RETURN_IF_ERROR(gpu_->memory.LayOut(parts, context_.tables));
    if (parts.empty()) return absl::OkStatus();

    ArrayCopies copies(context_.ordinal);
    HOTROW_RETURN_IF_ERROR(ListArrays(copies));
    // Arrays in host memory need not queue behind the caller's work.
    HOTROW_RETURN_IF_ERROR(
        call.Begin(copies.all_from_host() ? gpu_->stream.get() : stream, copies.upload_bytes()));
    HOTROW_RETURN_IF_ERROR(InTurn(call.stream(), [&] { return copies.Queue(call, nullptr); }));
    return InTurn(gpu_->stream.get(), [&] {
      return CudaStatus(LaunchNumbering(view(), gpu_->memory.report(), gpu_->stream.get()),
                        "de-duplicate keys");
    });
  }

  absl::StatusOr<internal::Distinct> Deduplicate(Deadline deadline) override {
    table_ends_.assign(context_.tables.size(), 0);
    const DistinctReport& report = gpu_->memory.report();
    uint32_t count = 0;
    if (!parts_.empty()) {
      const ScopedDevice device(context_.ordinal);
      HOTROW_RETURN_IF_ERROR(device.status());
      HOTROW_RETURN_IF_ERROR(gpu_->last_use.Wait(deadline));
      if (*report.wrong_offsets != 0) return NameWrongOffsets(deadline);
      for (size_t table = 0, part = 0; table < table_ends_.size(); ++table) {
        while (part < parts_.size() && parts_[part].index == table)
          count = report.part_ends[part++];
        table_ends_[table] = count;
      }
      HOTROW_RETURN_IF_ERROR(InTurn(gpu_->stream.get(), [&] {
        return CudaStatus(LaunchListTerms(view(), count, gpu_->stream.get()), "sort keys");
      }));
    }
    deduplicated_ = true;
    return internal::Distinct{
        {view().distinct_keys, count}, {view().first_positions, count}, table_ends_};
  }

  absl::Status Pool(std::span<float* const> rows, std::span<const std::span<float>> results,
                    StreamHandle stream, Deadline deadline) override {
    HOTROW_CHECK(deduplicated_ && rows.size() == distinct() && results.size() == parts_.size());
    StreamCall call(context_.ordinal, context_.conveyor);
    HOTROW_ASSIGN_OR_RETURN(const AddressList list, AddressList::Of(rows, context_.ordinal));
    HOTROW_RETURN_IF_ERROR(
        call.Begin(stream, list.upload_bytes() + StreamCall::Room<PartResult>(parts_.size())));
    std::vector<PartResult> jobs;
    std::vector<std::pair<size_t, size_t>> staged;  // A part, and its place in the landing.
    size_t staged_floats = 0;
    bool waits = false;
    for (size_t i = 0; i < parts_.size(); ++i) {
      HOTROW_ASSIGN_OR_RETURN(const Place place, Locate(results[i], context_.ordinal, "rows"));
      jobs.push_back(ResultJob(i, results[i].data()));
      waits |= place == Place::kHost || place == Place::kManaged;
      if (place != Place::kHost) continue;
      staged.emplace_back(i, staged_floats);
      staged_floats += StreamCall::Room<float>(results[i].size()) / sizeof(float);
    }
    void* landing = nullptr;
    if (!staged.empty()) {
      HOTROW_ASSIGN_OR_RETURN(landing, call.Landing(staged_floats * sizeof(float)));
    }
    for (const auto& [part, at] : staged) jobs[part].result = static_cast<float*>(landing) + at;

    float* const* const addresses = call.Add(list);
    const Jobs<PartResult> listed = call.AddJobs(jobs);
    HOTROW_RETURN_IF_ERROR(call.Upload());
    HOTROW_RETURN_IF_ERROR(InTurn(call.stream(), [&] {
      return CudaStatus(LaunchForward(listed, addresses, call.stream()), "pool rows");
    }));
    if (waits) HOTROW_RETURN_IF_ERROR(call.Wait(deadline));
    for (const auto& [part, at] : staged) {
      std::copy_n(static_cast<float*>(landing) + at, results[part].size(), results[part].data());
    }
    return absl::OkStatus();
  }

  absl::Status KeepGradients(std::span<const std::span<const float>> gradients, float* kept,
                             StreamHandle stream) override {
    HOTROW_CHECK(deduplicated_ && gradients.size() == parts_.size());
    StreamCall call(context_.ordinal, context_.conveyor);
    ArrayCopies copies(context_.ordinal);
    for (size_t i = 0; i < parts_.size(); ++i) {
      const PartLayout& part = gpu_->memory.parts()[i];
      const uint32_t checked_table = parts_[i].index + 1;
      const bool mean = parts_[i].pooling == Pooling::kMean;
      HOTROW_RETURN_IF_ERROR(
          copies.Add(gradients[i], "gradients",
                     {.to = kept == nullptr ? nullptr : kept + parts_[i].gradient_at,
                      .checked_table = checked_table,
                      .dim = part.dim,
                      .offsets = mean ? view().offsets + part.first_offset : nullptr,
                      .bags = part.offsets,
                      .keys = part.keys}));
      if (!part.weighted) continue;
      copies.Add({.from = view().weights + part.first_position,
                  .words = part.keys,
                  .checked_table = checked_table});
    }
    HOTROW_RETURN_IF_ERROR(call.Begin(stream, copies.upload_bytes()));
    return WithFaults(call.stream(), [&] { return copies.Queue(call, context_.faults.data()); });
  }

  absl::Status Sum(const internal::Gradients& gradients, std::span<float* const> sums,
                   StreamHandle stream) override {
    HOTROW_RETURN_IF_ERROR(CheckBorrowed(gradients, stream));
    StreamCall call(context_.ordinal, context_.conveyor);
    HOTROW_ASSIGN_OR_RETURN(const SumArgs args, UploadSums(call, gradients, sums, {}, stream));
    return InTurn(call.stream(),
                  [&] { return CudaStatus(LaunchSum(args, call.stream()), "add gradients"); });
  }

  absl::Status Step(const internal::Gradients& gradients, std::span<float* const> rows,
                    std::span<float*> stepped, std::span<const double> lrs, float divisor,
                    StreamHandle stream) override {
    HOTROW_CHECK(lrs.size() == context_.tables.size() && stepped.size() == rows.size());
    HOTROW_RETURN_IF_ERROR(CheckBorrowed(gradients, stream));
    StreamCall call(context_.ordinal, context_.conveyor);
    HOTROW_ASSIGN_OR_RETURN(SumArgs args, UploadSums(call, gradients, rows, lrs, stream));
    args.stepped = stepped.data();
    args.divisor = divisor;
    return WithFaults(call.stream(),
                      [&] { return CudaStatus(LaunchStep(args, call.stream()), "step rows"); });
  }

 private:
  struct Resources {
    BatchMemory memory;
    Stream stream;
    Event last_use;
  };

  const BatchView& view() const { return gpu_->memory.view(); }
  size_t distinct() const { return table_ends_.empty() ? 0 : table_ends_.back(); }

  absl::Status InTurn(cudaStream_t stream, absl::FunctionRef<absl::Status()> queue) {
    return gpu_->last_use.Chain(stream, queue);
  }

  absl::Status WithFaults(cudaStream_t stream, absl::FunctionRef<absl::Status()> queue) {
    return InTurn(stream, [&] { return context_.faults_used.Chain(stream, queue); });
  }

  absl::Status CheckBorrowed(const internal::Gradients& gradients, StreamHandle stream) {
    if (gradients.borrowed.empty()) return absl::OkStatus();
    return KeepGradients(gradients.borrowed, nullptr, stream);
  }

  absl::Status ListArrays(ArrayCopies& copies) const {
    const auto to = [](auto* array) { return ArrayCopy{.to = reinterpret_cast<float*>(array)}; };
    const std::span<const PartLayout> layouts = gpu_->memory.parts();
    HOTROW_RETURN_IF_ERROR(copies.Add(layouts, "parts", to(view().parts)));
    for (size_t i = 0; i < parts_.size(); ++i) {
      const BatchPart& part = parts_[i];
      const PartLayout& at = layouts[i];
      HOTROW_RETURN_IF_ERROR(copies.Add(part.keys, "keys", to(view().keys + at.first_position)));
      HOTROW_RETURN_IF_ERROR(
          copies.Add(part.offsets, "offsets", to(view().offsets + at.first_offset)));
      HOTROW_RETURN_IF_ERROR(
          copies.Add(part.weights, "weights", to(view().weights + at.first_position)));
    }
    return absl::OkStatus();
  }

  absl::Status NameWrongOffsets(Deadline deadline) {
    StreamCall call(context_.ordinal, context_.conveyor);
    HOTROW_RETURN_IF_ERROR(call.Begin(gpu_->stream.get(), 0));
    std::vector<int64_t> offsets(view().offset_count);
    HOTROW_RETURN_IF_ERROR(
        call.Download(offsets.data(), view().offsets, offsets.size() * sizeof(int64_t), deadline));
    for (size_t i = 0; i < parts_.size(); ++i) {
      const PartLayout& at = gpu_->memory.parts()[i];
      HOTROW_RETURN_IF_ERROR(internal::CheckOffsets(
          {.table = parts_[i].table,
           .keys = parts_[i].keys,
           .offsets = std::span(offsets).subspan(at.first_offset, at.offsets)}));
    }
    return absl::InternalError("the GPU refused offsets that are right");
  }

  PartResult ResultJob(size_t i, float* result) const {
    const PartLayout& part = gpu_->memory.parts()[i];
    const Pooling pooling = parts_[i].pooling;
    return {.result = result,
            .numbers = view().numbered.keys + part.first_position,
            .offsets = pooling != Pooling::kNone ? view().offsets + part.first_offset : nullptr,
            .weights = part.weighted ? view().weights + part.first_position : nullptr,
            .keys = part.keys,
            .bags = part.offsets,
            .dim = part.dim,
            .team_bits = TeamBits(DivideUp(part.dim, kQuad)),
            .dtype = context_.tables[parts_[i].index].dtype,
            .mean = pooling == Pooling::kMean};
  }

  // `lrs` is empty unless rows are to be stepped.
  absl::StatusOr<SumArgs> UploadSums(StreamCall& call, const internal::Gradients& gradients,
                                     std::span<float* const> addresses, std::span<const double> lrs,
                                     StreamHandle stream) const {
    HOTROW_CHECK(deduplicated_ && addresses.size() == distinct());
    std::vector<TablePieces> pieces;
    std::vector<TableKeys> tables;
    for (const auto& [table, terms] : gpu_->memory.tables()) {
      const TableSpec& spec = context_.tables[table];
      const uint32_t first_number = table == 0 ? 0 : table_ends_[table - 1];
      pieces.push_back({.terms = terms});
      tables.push_back({.terms = terms,
                        .first_number = first_number,
                        .count = table_ends_[table] - first_number,
                        .table = table,
                        .full_floats = FullRowFloats(spec),
                        .dtype = spec.dtype,
                        .optimizer = spec.optimizer,
                        .seed = spec.seed,
                        .constants = ConstantsOf(spec, lrs.empty() ? 0 : lrs[table])});
    }
    const bool borrowed = !gradients.borrowed.empty();
    std::vector<const float*> starts(parts_.size());
    for (size_t i = 0; i < parts_.size(); ++i) {
      starts[i] = borrowed ? gradients.borrowed[i].data() : gradients.kept + parts_[i].gradient_at;
    }
    HOTROW_ASSIGN_OR_RETURN(const AddressList list, AddressList::Of(addresses, context_.ordinal));
    HOTROW_RETURN_IF_ERROR(call.Begin(stream, list.upload_bytes() +
                                                  StreamCall::Room<float*>(starts.size()) +
                                                  StreamCall::Room<TablePieces>(pieces.size()) +
                                                  StreamCall::Room<TableKeys>(tables.size())));
    const SumArgs args = {.batch = view(),
                          .pieces = call.AddJobs(pieces),
                          .tables = call.AddJobs(tables),
                          .gradients = call.Add<const float*>(starts),
                          .borrowed = borrowed,
                          .addresses = call.Add(list),
                          .faults = context_.faults.data()};
    HOTROW_RETURN_IF_ERROR(call.Upload());
    return args;
  }

  Context& context_;
  OnGpu<Resources> gpu_;
  std::vector<BatchPart> parts_;  // After Load, only the sizes of their arrays mean anything.
  std::vector<uint32_t> table_ends_;
  bool deduplicated_ = false;  // Kernels trust the offsets from then on.
};

}  // namespace

absl::StatusOr<std::unique_ptr<internal::DeviceBatch>> NewCudaBatch(Context& context) {
  auto batch = std::make_unique<CudaBatch>(context);
  HOTROW_RETURN_IF_ERROR(batch->Open());
  return batch;
}

}  // namespace hotrow::gpu::train
