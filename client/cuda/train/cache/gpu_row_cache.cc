// A trainer's cache whose index is on the GPU: it pins the claims' rows, and commits steps.

#include "client/cuda/train/cache/gpu_row_cache.h"

#include <bit>

#include "client/cuda/caller_memory.h"
#include "client/cuda/train/cache/index_kernels.h"
#include "client/cuda/train/cache/row_mover.h"
#include "common/backend.h"
#include "common/status.h"

namespace hotrow::gpu::train {
namespace {

using internal::Claim;
using internal::StreamHandle;
using internal::WriteBack;

// What is outgrown is kept, so growth comes in few steps.
template <typename T>
absl::Status ReserveAmply(DeviceBuffer<T>& buffer, size_t count) {
  return buffer.Reserve(std::bit_ceil(std::max<size_t>(count, 4096)));
}

// A claim's keys and rows in device memory, which go on to later claims.
struct GpuRows final : Claim::Rows {
  struct Buffers {
    DeviceBuffer<uint64_t> keys;  // Only for those that came in host memory.
    DeviceBuffer<TableRange> tables;
    DeviceBuffer<RowId> ids;
    DeviceBuffer<float*> addresses;
  };

  explicit GpuRows(int ordinal) : buffers(ordinal) {}

  OnGpu<Buffers> buffers;
  KeysView view = {};
};

GpuRows& RowsOf(const Claim& claim) { return static_cast<GpuRows&>(*claim.rows); }

class GpuRowCache final : public internal::RowCache {
 public:
  GpuRowCache(internal::TrainDevice& device, Context& context,
              const internal::RowCacheOptions& options)
      : RowCache(device), context_(context), gpu_(context.ordinal, *this, options) {}

  ~GpuRowCache() override {
    const ScopedDevice device(context_.ordinal);
    // The last steps may still be queued.
    if (AwaitUses().ok()) cudaStreamSynchronize(gpu_->side.get());
  }

  absl::Status Open() {
    const ScopedDevice device(context_.ordinal);
    HOTROW_RETURN_IF_ERROR(device.status());
    HOTROW_RETURN_IF_ERROR(CudaStatus(PreloadIndexKernels(), "load kernels"));
    HOTROW_RETURN_IF_ERROR(CudaStatus(PreloadSlotKernels(), "load kernels"));
    HOTROW_RETURN_IF_ERROR(RowCache::Open());
    HOTROW_RETURN_IF_ERROR(gpu_->side.Open(gpu_->tiers.sizes().strides.size()));
    HOTROW_RETURN_IF_ERROR(gpu_->tiers.Open());
    const uint64_t rows = gpu_->tiers.budget(kDeviceTier).rows + gpu_->tiers.budget(kHostTier).rows;
    HOTROW_RETURN_IF_ERROR(gpu_->index.Open(rows));
    // So that changed rows can be saved from a full card.
    HOTROW_RETURN_IF_ERROR(
        ReserveAmply(gpu_->located, std::min<uint64_t>(rows, KeysPerRequest(1))));
    HOTROW_RETURN_IF_ERROR(gpu_->table_ranges.Reserve(context_.tables.size()));
    return gpu_->mover.Open();
  }

  absl::StatusOr<std::span<float* const>> Addresses(Claim& claim, StreamHandle stream) override {
    const ScopedDevice device(context_.ordinal);
    NoteUse(claim);
    GpuRows& rows = RowsOf(claim);
    float** const addresses = rows.buffers->addresses.data();
    const LocateRows locate = {gpu_->index.records(),
                               gpu_->tiers.view(),
                               rows.view.ids,
                               rows.view.count,
                               false,
                               addresses};
    HOTROW_RETURN_IF_ERROR(QueueOn(stream, locate));
    return std::span<float* const>(addresses, rows.view.count);
  }

  absl::Status Step(const internal::SteppedRows& rows, StreamHandle stream,
                    StepRows step) override {
    if (rows.claim != nullptr) {
      const ScopedDevice device(context_.ordinal);
      NoteUse(*rows.claim);
      return StepAndCommit(RowsOf(*rows.claim).view, stream, step);
    }
    std::vector<IdRun> runs;
    for (const internal::SteppedRows::Run& run : rows.runs) {
      NoteUse(*run.claim);
      runs.push_back({.ids = RowsOf(*run.claim).view.ids + run.first, .count = run.count});
    }
    const std::vector<TableRange> tables = RangesOf(rows.distinct.table_ends);
    const auto count = static_cast<uint32_t>(rows.distinct.keys.size());
    StreamCall call(context_.ordinal, context_.conveyor);
    HOTROW_RETURN_IF_ERROR(ReserveAmply(gpu_->joined, count));
    HOTROW_RETURN_IF_ERROR(call.Begin(stream, StreamCall::Room<IdRun>(runs.size()) +
                                                  StreamCall::Room<TableRange>(tables.size())));
    const KeysView keys = {
        .tables = call.Add<TableRange>(tables), .count = count, .ids = gpu_->joined.data()};
    const JoinIds join = {call.AddJobs(runs), rows.distinct.first_positions.data(), keys};
    HOTROW_RETURN_IF_ERROR(call.Upload());
    HOTROW_RETURN_IF_ERROR(QueueOn(stream, join));
    return StepAndCommit(keys, stream, step);
  }

  bool commits_steps() const override { return true; }

  bool HasSpares(std::span<const uint64_t> counts) const override {
    return gpu_->tiers.HasSpares(BySize(counts));
  }

  absl::Status Admit(internal::Claims claims, WriteBack& write_back,
                     std::vector<RowRef>& added) override {
    return OnSide([&]() -> absl::Status {
      // All are pinned before any evicts. There is one list of misses, and a claim may lack rows
      // that the one before it has just brought in, so several claims are looked up again.
      std::vector<std::pair<const KeysView*, RowMover::Misses>> lacking;
      for (const std::shared_ptr<Claim>& claim : claims) {
        HOTROW_RETURN_IF_ERROR(Load(claim));
        HOTROW_ASSIGN_OR_RETURN(auto misses, Find(RowsOf(*claim).view, /*counts_use=*/true));
        if (misses) lacking.emplace_back(&RowsOf(*claim).view, *std::move(misses));
      }
      for (auto& [keys, misses] : lacking) {
        if (claims.size() > 1) {
          HOTROW_ASSIGN_OR_RETURN(auto again, Find(*keys, /*counts_use=*/false));
          if (!again) continue;
          misses = *std::move(again);
        }
        HOTROW_RETURN_IF_ERROR(gpu_->mover.BringIn(*keys, misses, write_back, added));
        host_hits_ += gpu_->tiers.AmountOf(misses.on_host).rows;
      }
      // The batches that were larger than the cache may have gone.
      if (lacking.empty()) HOTROW_RETURN_IF_ERROR(gpu_->mover.MakeRoom({}, {}, write_back));
      for (const Tier tier : {kDeviceTier, kHostTier}) {
        if (gpu_->tiers.IsFragmented(tier)) HOTROW_RETURN_IF_ERROR(gpu_->tiers.Compact(tier));
      }
      return lacking.empty() ? absl::OkStatus() : gpu_->side.Wait();
    });
  }

  absl::Status AddSpares(std::span<const uint64_t> counts, WriteBack& write_back) override {
    return OnSide([&] {
      const SlotCounts more = gpu_->tiers.PlanSpares(BySize(counts));
      HOTROW_RETURN_IF_ERROR(
          gpu_->mover.MakeRoom(gpu_->tiers.ChargeForSpares(more), more, write_back));
      return gpu_->tiers.AddSpares(more);
    });
  }

  absl::Status Remove(std::span<const RowRef> rows) override {
    return rows.empty() ? absl::OkStatus() : OnSide([&] { return gpu_->mover.Remove(rows); });
  }

  absl::Status RemoveUnpinned() override {
    return OnSide([&] { return gpu_->mover.RemoveUnpinned(); });
  }

  absl::Status MarkDirty(const Claim& claim,
                         std::optional<std::span<const uint32_t>> numbers) override {
    const KeysView& keys = RowsOf(claim).view;
    StreamCall call(context_.ordinal, context_.conveyor);
    HOTROW_RETURN_IF_ERROR(
        call.Begin(gpu_->side.get(), numbers ? StreamCall::Room<uint32_t>(numbers->size()) : 0));
    const MarkRowsDirty mark = {gpu_->index.view(), keys.ids,
                                numbers ? call.Add(*numbers) : nullptr,
                                numbers ? static_cast<uint32_t>(numbers->size()) : keys.count};
    HOTROW_RETURN_IF_ERROR(call.Upload());
    return Exclusively([&] { return gpu_->side.Run(mark); });
  }

  absl::Status ListRows(const Claim& claim, std::vector<RowRef>& rows) override {
    const KeysView& keys = RowsOf(claim).view;
    return OnSide([&] { return gpu_->mover.List(keys.ids, keys.count, rows); });
  }

  absl::StatusOr<std::optional<RowId>> ListDirty(RowId from, size_t request_bytes,
                                                 std::vector<RowRef>& rows) override {
    const ScopedDevice device(context_.ordinal);
    return gpu_->mover.ListDirty(from, request_bytes, rows);
  }

  absl::StatusOr<std::span<float* const>> Locate(std::span<const RowId> ids,
                                                 bool mark_clean) override {
    if (ids.empty()) return std::span<float* const>();
    StreamCall call(context_.ordinal, context_.conveyor);
    HOTROW_RETURN_IF_ERROR(ReserveAmply(gpu_->located, ids.size()));
    HOTROW_RETURN_IF_ERROR(call.Begin(gpu_->side.get(), StreamCall::Room<RowId>(ids.size())));
    const LocateRows locate = {gpu_->index.view(), gpu_->tiers.view(),
                               call.Add(ids),      static_cast<uint32_t>(ids.size()),
                               mark_clean,         gpu_->located.data()};
    HOTROW_RETURN_IF_ERROR(call.Upload());
    HOTROW_RETURN_IF_ERROR(gpu_->side.Run(locate));
    return std::span<float* const>(gpu_->located.data(), ids.size());
  }

 private:
  struct Resources {
    Resources(GpuRowCache& cache, const internal::RowCacheOptions& options)
        : side(cache.device()),
          index(cache, side),
          tiers(cache, side, index, cache.context_.tables, options),
          mover(side, index, tiers, [&cache] { return cache.Pin(); }) {}

    SideStream side;
    RowIndex index;
    RowTiers tiers;
    PinnedBuffer<TableRange> table_ranges;
    DeviceBuffer<uint32_t> misses;
    DeviceBuffer<float*> located;
    // For the caller's thread.
    DeviceBuffer<RowId> joined;
    DeviceBuffer<float*> step_rows;
    RowMover mover;  // Last, as it waits for its own stream.
  };

  template <typename Kernel>
  static absl::Status QueueOn(StreamHandle stream, const Kernel& kernel) {
    return CudaStatus(Queue(kernel, static_cast<cudaStream_t>(stream)), "find a batch's rows");
  }

  absl::Status OnSide(absl::FunctionRef<absl::Status()> work) {
    const ScopedDevice device(context_.ordinal);
    HOTROW_RETURN_IF_ERROR(device.status());
    HOTROW_RETURN_IF_ERROR(gpu_->side.failure());
    absl::Status status = work();
    const RowTiers& tiers = gpu_->tiers;
    SetCounts({tiers.rows(kDeviceTier), tiers.memory_bytes(kDeviceTier), host_hits_,
               tiers.rows(kHostTier), tiers.memory_bytes(kHostTier)});
    return status;
  }

  SlotCounts BySize(std::span<const uint64_t> by_table) const {
    const internal::SlotSizes& sizes = gpu_->tiers.sizes();
    SlotCounts counts(sizes.strides.size());
    for (size_t table = 0; table < by_table.size(); ++table) {
      uint32_t& count = counts[sizes.of_table[table]];
      count = std::min<uint64_t>(count + by_table[table], kMaxBatchKeys);
    }
    return counts;
  }

  std::vector<TableRange> RangesOf(std::span<const uint32_t> table_ends) const {
    const internal::SlotSizes& sizes = gpu_->tiers.sizes();
    SlotCounts spares(sizes.strides.size());
    std::vector<TableRange> ranges;
    for (uint32_t table = 0, begin = 0; table < table_ends.size(); begin = table_ends[table++]) {
      uint32_t& spare = spares[sizes.of_table[table]];
      ranges.push_back({begin, std::exchange(spare, spare + table_ends[table] - begin)});
    }
    return ranges;
  }

  absl::Status StepAndCommit(const KeysView& keys, StreamHandle stream, StepRows step) {
    HOTROW_RETURN_IF_ERROR(ReserveAmply(gpu_->step_rows, size_t{2} * keys.count));
    const StepSlots slots = {gpu_->index.records(), gpu_->tiers.view(), keys,
                             gpu_->step_rows.data(), gpu_->step_rows.data() + keys.count};
    HOTROW_RETURN_IF_ERROR(QueueOn(stream, BeginStep{slots}));
    HOTROW_RETURN_IF_ERROR(step({slots.rows, keys.count}, {slots.stepped, keys.count}));
    return QueueOn(stream, CommitStep{slots, context_.faults.data()});
  }

  // Find must follow, which waits until `table_ranges` has been read.
  absl::Status Load(const std::shared_ptr<Claim>& claim) {
    if (unused_.empty()) unused_.push_back(std::make_unique<GpuRows>(context_.ordinal));
    claim->rows = std::move(unused_.back());
    unused_.pop_back();
    GpuRows& rows = RowsOf(*claim);
    rows.view = {};
    Hold(claim);

    std::span<const Key> keys = claim->keys.keys;
    if (keys.empty()) return absl::OkStatus();
    GpuRows::Buffers& buffers = *rows.buffers;
    HOTROW_RETURN_IF_ERROR(ReserveAmply(gpu_->misses, keys.size()));
    HOTROW_RETURN_IF_ERROR(ReserveAmply(buffers.ids, keys.size()));
    HOTROW_RETURN_IF_ERROR(ReserveAmply(buffers.addresses, keys.size()));
    HOTROW_RETURN_IF_ERROR(buffers.tables.Reserve(context_.tables.size()));
    HOTROW_ASSIGN_OR_RETURN(const Place place, gpu::Locate(keys, context_.ordinal, "keys"));
    if (place == Place::kHost) {
      HOTROW_RETURN_IF_ERROR(ReserveAmply(buffers.keys, keys.size()));
      HOTROW_RETURN_IF_ERROR(gpu_->side.Copy(buffers.keys.data(), keys.data(), keys.size()));
      keys = {buffers.keys.data(), keys.size()};
    }
    const std::vector<TableRange> ranges = RangesOf(claim->keys.table_ends);
    std::ranges::copy(ranges, gpu_->table_ranges.data());
    rows.view = {keys.data(), buffers.tables.data(), static_cast<uint32_t>(ranges.size()),
                 static_cast<uint32_t>(keys.size()), buffers.ids.data()};
    return gpu_->side.Check(
        CudaStatus(cudaMemcpyAsync(buffers.tables.data(), gpu_->table_ranges.data(),
                                   ranges.size() * sizeof(TableRange), cudaMemcpyHostToDevice,
                                   gpu_->side.get()),
                   "copy to the GPU"));
  }

  // Gives nothing if all the rows are on the GPU.
  absl::StatusOr<std::optional<RowMover::Misses>> Find(const KeysView& keys, bool counts_use) {
    if (keys.count == 0) return std::nullopt;
    HOTROW_RETURN_IF_ERROR(
        gpu_->side.Run(FindKeys{gpu_->index.view(), gpu_->tiers.view(), keys, stamp_, counts_use,
                                gpu_->misses.data(), gpu_->side.tally()}));
    HOTROW_ASSIGN_OR_RETURN(const SideStream::Counted counted, gpu_->side.Count());
    if (counted.totals.listed[0] == 0 && counted.totals.listed[1] == 0) return std::nullopt;
    const auto& [absent, on_host] = counted.by_size;
    return RowMover::Misses{
        {absent.begin(), absent.end()}, {on_host.begin(), on_host.end()}, gpu_->misses.data()};
  }

  // Unpinning does no work: the rows keep their stamp until an eviction needs to know.
  void Release(Claim& claim) override {
    unused_.push_back(std::move(claim.rows));
    stamps_are_stale_ = true;
  }

  absl::StatusOr<uint32_t> Pin() {
    if (!stamps_are_stale_) return stamp_;
    std::vector<IdRun> runs;
    for (const std::shared_ptr<Claim>& claim : claims()) {
      runs.push_back({.ids = RowsOf(*claim).view.ids, .count = RowsOf(*claim).view.count});
    }
    StreamCall call(context_.ordinal, context_.conveyor);
    HOTROW_RETURN_IF_ERROR(call.Begin(gpu_->side.get(), StreamCall::Room<IdRun>(runs.size())));
    const Jobs<IdRun> jobs = call.AddJobs(runs);
    HOTROW_RETURN_IF_ERROR(call.Upload());
    if (stamp_ == kLastStamp)
      HOTROW_RETURN_IF_ERROR(gpu_->side.Run(ClearStamps{gpu_->index.view()}));
    stamp_ = stamp_ % kLastStamp + 1;
    stamps_are_stale_ = false;
    HOTROW_RETURN_IF_ERROR(gpu_->side.Run(StampRows{gpu_->index.view(), jobs, stamp_}));
    return stamp_;
  }

  Context& context_;
  OnGpu<Resources> gpu_;
  std::vector<std::unique_ptr<Claim::Rows>> unused_;
  uint32_t stamp_ = kLastStamp - 4;  // So that even short runs see it go round.
  bool stamps_are_stale_ = false;    // Whether rows that are no longer pinned may have `stamp_`.
  uint64_t host_hits_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<internal::RowCache>> NewGpuRowCache(
    internal::TrainDevice& device, Context& context, const internal::RowCacheOptions& options) {
  auto cache = std::make_unique<GpuRowCache>(device, context, options);
  HOTROW_RETURN_IF_ERROR(cache->Open());
  return cache;
}

}  // namespace hotrow::gpu::train
