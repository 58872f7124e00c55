#include <algorithm>
#include <array>
#include <cstring>
#include <new>

#include "client/train/cpu_batch.h"

#include "client/train/cpu_row_cache.h"
#include "client/train/train_device.h"
#include "common/mapped_memory.h"
#include "common/prefetch.h"
#include "common/status.h"

namespace hotrow::internal {
namespace {

class MappedBuffer final : public Buffer {
 public:
  explicit MappedBuffer(MappedMemory memory) : memory_(std::move(memory)) {}
  float* data() const override { return reinterpret_cast<float*>(memory_.data()); }

 private:
  MappedMemory memory_;
};

// A process may have only so many mappings, and small buffers would not get huge pages anyway.
class HeapBuffer final : public Buffer {
 public:
  explicit HeapBuffer(size_t bytes) : data_(::operator new(bytes, kCacheLine)) {}
  ~HeapBuffer() override { ::operator delete(data_, kCacheLine); }
  float* data() const override { return static_cast<float*>(data_); }

 private:
  static constexpr std::align_val_t kCacheLine{64};
  void* const data_;
};

class PassedMarker final : public Marker {
 public:
  absl::Status Set(StreamHandle /*stream*/) override { return absl::OkStatus(); }
  absl::Status Precede(StreamHandle /*stream*/) override { return absl::OkStatus(); }
  absl::Status Wait(Deadline /*deadline*/) override { return absl::OkStatus(); }
};

class ArrivedFaults final : public QueuedFaults {
 public:
  explicit ArrivedFaults(const Faults& faults) : faults_(faults) {}
  bool ready() const override { return true; }
  absl::StatusOr<Faults> Wait(Deadline /*deadline*/) override { return faults_; }

 private:
  const Faults faults_;
};

template <Norm kNorm>
double JoinTile(std::span<const float> tile) {
  std::array<double, kNormLanes> lanes = {};
  for (size_t first = 0; first < tile.size(); first += kNormLanes) {
    const size_t count = std::min<size_t>(kNormLanes, tile.size() - first);
    for (size_t i = 0; i < count; ++i) {
      lanes[i] = JoinTerms(kNorm, lanes[i], NormTerm(kNorm, tile[first + i]));
    }
  }
  double total = 0;
  for (size_t i = 0; i < kNormLanes; i += 4)
    total = JoinTerms(kNorm, total, JoinFour(kNorm, &lanes[i]));
  return total;
}

class CpuTrainDevice final : public TrainDevice {
 public:
  explicit CpuTrainDevice(const TrainDeviceOptions& options) : context_(options) {}

  std::string name() const override { return "cpu"; }
  StreamHandle side_stream() const override { return nullptr; }

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(Memory /*memory*/, size_t floats) override {
    const size_t bytes = floats * sizeof(float);
    if (bytes < kMiB) return std::make_unique<HeapBuffer>(bytes);
    // A page of rows falls just short of a power of two, and would miss its last huge page.
    HOTROW_ASSIGN_OR_RETURN(MappedMemory memory, MappedMemory::Create(RoundUp(bytes, 256 * kKiB)));
    return std::make_unique<MappedBuffer>(std::move(memory));
  }

  absl::StatusOr<std::unique_ptr<Marker>> NewMarker() override {
    return std::make_unique<PassedMarker>();
  }

  absl::StatusOr<std::unique_ptr<DeviceBatch>> NewBatch() override { return NewCpuBatch(context_); }

  absl::StatusOr<std::unique_ptr<RowCache>> NewRowCache(const RowCacheOptions& options) override {
    return NewCpuRowCache(*this, context_.tables, options.bytes);
  }

  absl::Status Gather(std::span<const RowRun> runs, StreamHandle /*stream*/) override {
    ForEachRow(runs, [](float* row, float* packed, size_t bytes) { memcpy(packed, row, bytes); });
    return absl::OkStatus();
  }

  absl::Status Scatter(std::span<const RowRun> runs, StreamHandle /*stream*/) override {
    ForEachRow(runs, [](float* row, float* packed, size_t bytes) { memcpy(row, packed, bytes); });
    return absl::OkStatus();
  }

  absl::Status Copy(void* to, const void* from, size_t bytes, StreamHandle /*stream*/,
                    Deadline /*deadline*/) override {
    if (bytes == 0) return absl::OkStatus();
    if (from == nullptr) {
      memset(to, 0, bytes);
    } else {
      memcpy(to, from, bytes);
    }
    return absl::OkStatus();
  }

  absl::Status AddSlices(const float* slices, uint32_t count, size_t floats, float divisor,
                         float* sum, StreamHandle /*stream*/) override {
    std::copy_n(slices, floats, sum);
    for (uint32_t slice = 1; slice < count; ++slice) {
      std::transform(sum, sum + floats, slices + slice * floats, sum, std::plus<>());
    }
    std::for_each_n(sum, floats, [&](float& value) { value /= divisor; });
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<double>> JoinTiles(std::span<const std::span<const float>> arrays,
                                                Norm norm, StreamHandle /*stream*/,
                                                Deadline /*deadline*/) override {
    constexpr std::array kJoins = {JoinTile<Norm::kOne>, JoinTile<Norm::kTwo>,
                                   JoinTile<Norm::kInfinity>};
    std::vector<double> by_tile;
    for (const std::span<const float> array : arrays) {
      for (size_t first = 0; first < array.size(); first += kNormTile) {
        const size_t count = std::min<size_t>(kNormTile, array.size() - first);
        by_tile.push_back(kJoins[static_cast<size_t>(norm)](array.subspan(first, count)));
      }
    }
    return by_tile;
  }

  absl::StatusOr<std::unique_ptr<QueuedFaults>> TakeFaults(StreamHandle /*stream*/) override {
    const MutexLock lock(context_.mutex);
    return std::make_unique<ArrivedFaults>(std::exchange(context_.faults, {}));
  }

 private:
  template <typename Move>
  static void ForEachRow(std::span<const RowRun> runs, const Move& move) {
    constexpr size_t kAhead = 8;
    for (const RowRun& run : runs) {
      for (size_t i = 0; i < run.rows.size(); ++i) {
        if (i + kAhead < run.rows.size()) PrefetchRow(run.rows[i + kAhead], run.words);
        move(run.rows[i], run.packed + i * run.words, run.words * sizeof(float));
      }
    }
  }

  CpuContext context_;
};

}  // namespace

std::unique_ptr<TrainDevice> OpenCpuTrainDevice(const TrainDeviceOptions& options) {
  return std::make_unique<CpuTrainDevice>(options);
}

}  // namespace hotrow::internal
