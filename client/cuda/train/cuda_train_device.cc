// Training's device in GPU memory: its memory, its copies and its faults.

#include <cstring>
#include <memory>

#include "client/cuda/caller_memory.h"
#include "client/cuda/choose_gpu.h"
#include "client/cuda/train/buffers.h"
#include "client/cuda/train/cache/gpu_row_cache.h"
#include "client/cuda/train/copy_kernels.h"
#include "client/cuda/train/cuda_batch.h"
#include "client/cuda/train/forward_kernel.h"
#include "client/cuda/train/nccl_communicator.h"
#include "client/cuda/train/norm_kernel.h"
#include "client/cuda/train/route_kernels.h"
#include "client/cuda/train/step_kernels.h"
#include "common/status.h"

namespace hotrow::gpu::train {
namespace {

using internal::RowRun;
using internal::StreamHandle;

absl::Status CheckStreamOf(int ordinal, StreamHandle stream) {
  const ScopedDevice device(ordinal);
  HOTROW_RETURN_IF_ERROR(device.status());
  return CheckNotCapturing(static_cast<cudaStream_t>(stream),
                           "training needs the host at every step");
}

class CudaMarker final : public internal::Marker {
 public:
  explicit CudaMarker(int ordinal) : ordinal_(ordinal), event_(ordinal) {}

  absl::Status Open() {
    return Run([&] { return event_->Create(); });
  }
  absl::Status Set(StreamHandle stream) override {
    return Run([&] { return event_->Record(static_cast<cudaStream_t>(stream)); });
  }
  absl::Status Precede(StreamHandle stream) override {
    return Run([&] { return event_->Precede(static_cast<cudaStream_t>(stream)); });
  }
  absl::Status Wait(Deadline deadline) override {
    return Run([&] { return event_->Wait(deadline); });
  }

 private:
  absl::Status Run(absl::FunctionRef<absl::Status()> call) const {
    const ScopedDevice device(ordinal_);
    return device.status().ok() ? call() : device.status();
  }

  const int ordinal_;
  OnGpu<Event> event_;
};

// Holds a block of the conveyor, whose event is reached when the record is in its memory.
class CudaFaults final : public internal::QueuedFaults {
 public:
  CudaFaults(Context& context, Conveyor::Block& block) : context_(context), block_(block) {}
  ~CudaFaults() override { context_.conveyor.Return(&block_); }

  FaultRecord* record() const { return static_cast<FaultRecord*>(block_.pinned.data()); }

  bool ready() const override {
    const ScopedDevice device(context_.ordinal);
    return !block_.done.pending();
  }

  absl::StatusOr<internal::Faults> Wait(Deadline deadline) override {
    const ScopedDevice device(context_.ordinal);
    HOTROW_RETURN_IF_ERROR(device.status());
    HOTROW_RETURN_IF_ERROR(block_.done.Wait(deadline));
    const FaultRecord& met = *record();
    internal::Faults faults;
    if (met.non_finite_table != 0) faults.non_finite_table = met.non_finite_table - 1;
    if (met.unstorable_table != 0) {
      faults.unstorable = {static_cast<uint32_t>(met.unstorable_table - 1), met.unstorable_key};
    }
    return faults;
  }

 private:
  Context& context_;
  Conveyor::Block& block_;
};

class CudaTrainDevice final : public internal::TrainDevice {
 public:
  CudaTrainDevice(int ordinal, const std::vector<TableSpec>& tables)
      : ordinal_(ordinal), context_(ordinal, ordinal, tables), side_(ordinal) {}

  absl::Status Open() {
    const ScopedDevice device(ordinal_);
    HOTROW_RETURN_IF_ERROR(device.status());
    cudaError_t error = PreloadCopyKernels();
    if (error == cudaSuccess) error = PreloadDistinctKernels();
    if (error == cudaSuccess) error = PreloadForwardKernel();
    if (error == cudaSuccess) error = PreloadNormKernel();
    if (error == cudaSuccess) error = PreloadRouteKernels();
    if (error == cudaSuccess) error = PreloadStepKernels();
    HOTROW_RETURN_IF_ERROR(PreloadStatus(error, ordinal_));
    HOTROW_RETURN_IF_ERROR(side_->Create());
    HOTROW_RETURN_IF_ERROR(context_->faults_used.Create());
    HOTROW_RETURN_IF_ERROR(PreloadSorts(*context_, side_->get()));
    return context_->faults_used.Chain(
        side_->get(), [&] { return context_->faults.ReserveZeroed(1, side_->get()); });
  }

  std::string name() const override { return fmt::format("cuda:{}", ordinal_); }
  StreamHandle side_stream() const override { return side_->get(); }
  void AdoptThread() const override { cudaSetDevice(ordinal_); }

  absl::Status CheckStream(StreamHandle stream) const override {
    return CheckStreamOf(ordinal_, stream);
  }

  absl::Status CheckArray(const ConstRowArray& array, std::string_view what) const override {
    const ScopedDevice device(ordinal_);
    return Locate(array, ordinal_, what).status();
  }

  absl::StatusOr<std::unique_ptr<internal::Buffer>> Allocate(internal::Memory memory,
                                                             size_t floats) override {
    return buffers_.Allocate(memory, floats);
  }

  void FreeRetired() override { buffers_.FreeRetired(); }

  absl::StatusOr<std::unique_ptr<internal::Marker>> NewMarker() override {
    auto marker = std::make_unique<CudaMarker>(ordinal_);
    HOTROW_RETURN_IF_ERROR(marker->Open());
    return marker;
  }

  absl::StatusOr<std::unique_ptr<internal::DeviceBatch>> NewBatch() override {
    return NewCudaBatch(*context_);
  }

  absl::StatusOr<std::unique_ptr<internal::RowCache>> NewRowCache(
      const internal::RowCacheOptions& options) override {
    return NewGpuRowCache(*this, *context_, options);
  }

  absl::StatusOr<std::unique_ptr<internal::Communicator>> Connect(
      const internal::Rendezvous& rendezvous, Deadline deadline) override {
    buffers_.PutOffFrees();
    return ConnectNccl(ordinal_, rendezvous, deadline);
  }

  absl::Status Gather(std::span<const RowRun> runs, StreamHandle stream) override {
    return MoveRows(runs, Direction::kGather, stream);
  }

  absl::Status Scatter(std::span<const RowRun> runs, StreamHandle stream) override {
    return MoveRows(runs, Direction::kScatter, stream);
  }

  absl::Status Copy(void* to, const void* from, size_t bytes, StreamHandle stream,
                    Deadline deadline) override {
    if (bytes == 0) return absl::OkStatus();
    StreamCall call(ordinal_, context_->conveyor);
    HOTROW_ASSIGN_OR_RETURN(const Side target, SideOf(to));
    HOTROW_ASSIGN_OR_RETURN(const Side source, SideOf(from));
    const bool uploads = source == Side::kHost && from != nullptr && target >= Side::kManaged;
    HOTROW_RETURN_IF_ERROR(call.Begin(stream, uploads ? StreamCall::Room<char>(bytes) : 0));

    if (source < Side::kManaged && target < Side::kManaged) {
      if (source == Side::kStaging || target == Side::kStaging) {
        HOTROW_RETURN_IF_ERROR(call.Wait(deadline));
      }
      from == nullptr ? std::memset(to, 0, bytes) : std::memmove(to, from, bytes);
      return absl::OkStatus();
    }
    if (target == Side::kHost) return call.Download(to, from, bytes, deadline);
    if (uploads) {
      from = call.Add(std::span(static_cast<const char*>(from), bytes));
      HOTROW_RETURN_IF_ERROR(call.Upload());
    }
    HOTROW_RETURN_IF_ERROR(CudaStatus(
        from == nullptr ? cudaMemsetAsync(to, 0, bytes, call.stream())
                        : cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, call.stream()),
        "copy memory"));
    return target == Side::kManaged ? call.Wait(deadline) : absl::OkStatus();
  }

  absl::Status AddSlices(const float* slices, uint32_t count, size_t floats, float divisor,
                         float* sum, StreamHandle stream) override {
    StreamCall call(ordinal_, context_->conveyor);
    HOTROW_RETURN_IF_ERROR(call.Begin(stream, 0));
    return CudaStatus(LaunchAddSlices({slices, count, floats, divisor, sum}, call.stream()),
                      "add the ranks' values");
  }

  absl::StatusOr<std::vector<double>> JoinTiles(std::span<const std::span<const float>> arrays,
                                                internal::Norm norm, StreamHandle stream,
                                                Deadline deadline) override {
    std::vector<NormArray> jobs;
    size_t tiles = 0;
    for (const std::span<const float> array : arrays) {
      jobs.push_back({.values = array.data(), .floats = array.size()});
      tiles += DivideUp(array.size(), internal::kNormTile);
    }
    StreamCall call(ordinal_, context_->conveyor);
    HOTROW_RETURN_IF_ERROR(call.Begin(stream, StreamCall::Room<NormArray>(jobs.size())));
    HOTROW_ASSIGN_OR_RETURN(void* const landing, call.Landing(tiles * sizeof(double)));
    const NormArgs args = {call.AddJobs(jobs), norm, static_cast<double*>(landing)};
    HOTROW_RETURN_IF_ERROR(call.Upload());
    HOTROW_RETURN_IF_ERROR(CudaStatus(LaunchNorm(args, call.stream()), "take norms"));
    HOTROW_RETURN_IF_ERROR(call.Wait(deadline));
    return std::vector(args.by_tile, args.by_tile + tiles);
  }

  absl::StatusOr<std::unique_ptr<internal::QueuedFaults>> TakeFaults(StreamHandle handle) override {
    const ScopedDevice device(ordinal_);
    HOTROW_RETURN_IF_ERROR(device.status());
    auto* const stream = static_cast<cudaStream_t>(handle);
    HOTROW_ASSIGN_OR_RETURN(Conveyor::Block* const block,
                            context_->conveyor.Take(sizeof(FaultRecord), false));
    auto faults = std::make_unique<CudaFaults>(*context_, *block);
    absl::Status status = context_->faults_used.Chain(stream, [&] {
      return CudaStatus(LaunchMoveFaults(context_->faults.data(), faults->record(), stream),
                        "take a step's faults");
    });
    status.Update(block->done.Record(stream));
    HOTROW_RETURN_IF_ERROR(status);
    return faults;
  }

 private:
  // Of a copy. The first two are host memory, and so is a null source.
  enum class Side : uint8_t { kHost, kStaging, kManaged, kDevice };

  absl::StatusOr<Side> SideOf(const void* address) {
    if (address == nullptr) return Side::kHost;
    if (buffers_.IsStaging(address)) return Side::kStaging;
    HOTROW_ASSIGN_OR_RETURN(const Place place, Locate(address, 1, ordinal_, "values"));
    if (place == Place::kHost) return Side::kHost;
    return place == Place::kManaged ? Side::kManaged : Side::kDevice;
  }

  absl::Status MoveRows(std::span<const RowRun> runs, Direction direction, StreamHandle stream) {
    if (std::ranges::all_of(runs, [](const RowRun& run) { return run.rows.empty(); })) {
      return absl::OkStatus();
    }
    StreamCall call(ordinal_, context_->conveyor);
    std::vector<AddressList> lists;
    size_t address_bytes = 0;
    for (const RowRun& run : runs) {
      HOTROW_ASSIGN_OR_RETURN(lists.emplace_back(), AddressList::Of(run.rows, ordinal_));
      address_bytes += lists.back().upload_bytes();
    }
    HOTROW_RETURN_IF_ERROR(
        call.Begin(stream, address_bytes + StreamCall::Room<RowMove>(runs.size())));
    std::vector<RowMove> jobs;
    for (const RowRun& run : runs) {
      const AddressList& list = lists[jobs.size()];
      uintptr_t address_bits = reinterpret_cast<uintptr_t>(run.packed) | run.words * sizeof(float);
      if (!list.on_device) {
        for (const float* row : run.rows) address_bits |= reinterpret_cast<uintptr_t>(row);
      }
      const bool wide = address_bits % (kQuad * sizeof(float)) == 0;
      const uint32_t pieces = wide ? run.words / kQuad : run.words;
      jobs.push_back({.rows = call.Add(list),
                      .packed = run.packed,
                      .count = run.rows.size(),
                      .pieces = pieces,
                      .team_bits = TeamBits(pieces),
                      .wide = wide});
    }
    const Jobs<RowMove> listed = call.AddJobs(jobs);
    HOTROW_RETURN_IF_ERROR(call.Upload());
    return CudaStatus(LaunchMoveRows(listed, direction, stream == side_stream(), call.stream()),
                      "move rows");
  }

  const int ordinal_;
  OnGpu<Context> context_;
  OnGpu<Stream> side_;
  Buffers buffers_{*context_};
};

}  // namespace
}  // namespace hotrow::gpu::train

namespace hotrow::internal {

absl::StatusOr<std::unique_ptr<TrainDevice>> OpenCudaTrainDevice(
    int ordinal, const TrainDeviceOptions& options) {
  HOTROW_ASSIGN_OR_RETURN(ordinal, gpu::ChooseGpu(ordinal));
  auto device = std::make_unique<gpu::train::CudaTrainDevice>(ordinal, options.tables);
  if (const absl::Status status = device->Open(); !status.ok())
    return Annotate(status, device->name());
  return device;
}

absl::StatusOr<std::unique_ptr<Marker>> MarkCudaStream(int ordinal, StreamHandle stream) {
  HOTROW_RETURN_IF_ERROR(gpu::train::CheckStreamOf(ordinal, stream));
  auto marker = std::make_unique<gpu::train::CudaMarker>(ordinal);
  HOTROW_RETURN_IF_ERROR(marker->Open());
  HOTROW_RETURN_IF_ERROR(marker->Set(stream));
  return marker;
}

}  // namespace hotrow::internal
