#ifndef HOTROW_CLIENT_TRAIN_TRAIN_DEVICE_H_
#define HOTROW_CLIENT_TRAIN_TRAIN_DEVICE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "client/train/communicator.h"
#include "client/train/norm_math.h"
#include "hotrow/table_spec.h"
#include "hotrow/trainer.h"

// The arithmetic, the copying and the cache of training, on the CPU or a GPU. What goes to and from
// the store, and what ranks tell each other, is decided above this interface and the same for both.
//
// Calls that take a stream queue their work on it and return. Only those with a deadline wait for
// it, or for a copy from pageable memory. Lists of addresses, and the user's arrays if they are in
// host memory, are done with when a call returns. A list of addresses may also be in device memory,
// and is then read in stream order. Both devices give the same bits.

namespace hotrow::internal {

class RowCache;
struct RowCacheOptions;

// Memory that is aligned to 16 bytes at least. Freeing it waits for the work that uses it.
class Buffer {
 public:
  virtual ~Buffer() = default;
  virtual float* data() const = 0;
};

enum class Memory : uint8_t {
  kDevice,
  kStaging,  // Host memory that Gather, Scatter and Copy can use without waiting.
};

// A point in a stream. Until it is first set, it has been passed. Thread-safe.
class Marker {
 public:
  virtual ~Marker() = default;
  virtual absl::Status Set(StreamHandle stream) = 0;
  // Makes what is queued on `stream` from now on wait for the point as it was last set.
  virtual absl::Status Precede(StreamHandle stream) = 0;
  virtual absl::Status Wait(Deadline deadline) = 0;
};

// Rows of `words` at scattered addresses of device memory, and a place for them side by side, in
// device or staging memory. Addresses are multiples of 16 bytes if `words` is a multiple of 4 and
// so is the row's full size or the list is in device memory, and otherwise only of 4.
struct RowRun {
  std::span<float* const> rows;
  uint32_t words = 0;
  float* packed = nullptr;
};

// A feature whose shapes have been checked, but not the values of its offsets.
struct BatchPart : Feature {
  uint32_t index = 0;  // Of its table.
  // Where its gradient begins in a buffer for the whole batch's, in floats: a multiple of 4.
  uint64_t gradient_at = 0;

  size_t result_rows() const { return pooling == Pooling::kNone ? keys.size() : offsets.size(); }
};

// The distinct pairs of table and key of a batch, in order of first appearance, and so by table.
// The first two are in device memory.
struct Distinct {
  std::span<const Key> keys;
  std::span<const uint32_t> first_positions;  // Among the keys of all the parts together.
  std::span<const uint32_t> table_ends;       // For each table of the device, where its keys end.
};

// The same keys in host memory, sorted stably by the ranks that own them. Ranks own equal ranges of
// the keys' hashes.
struct KeysByOwner {
  std::vector<Key> keys;
  std::vector<uint32_t> ends;  // For each rank and within that each table, where its keys end.
};

// Floats for some consecutive keys, side by side in device memory.
struct PackedRun {
  uint32_t count = 0;
  uint32_t words = 0;  // For each key.
  float* packed = nullptr;
};

// Those of a batch's results.
struct Gradients {
  const float* kept = nullptr;  // With each part's at its `gradient_at`.
  // Or else the user's arrays, one for each part, which Borrow has agreed to.
  std::span<const ConstRowArray> borrowed;
};

// A key's gradients are added in the order of its positions, in pieces of this many: each piece
// from +0, and then the pieces' sums in order. So a GPU can share out the sum of a hot key.
inline constexpr uint32_t kSumPiece = 256;

// A batch's keys, bags and weights, on the device. It is used again for batch after batch, and then
// allocates nothing unless it must grow. One thread at a time, and each call's stream waits for the
// work of the calls before it.
//
// `rows` and `sums` hold an address in device memory for each distinct key.
class DeviceBatch {
 public:
  virtual ~DeviceBatch() = default;

  // Copies `parts`, which are in order of their tables, and may start to de-duplicate them. They
  // have at most kMaxBatchKeys keys and as many result rows, and may have none. The names of their
  // tables outlive this object. Deduplicate may never be called.
  virtual absl::Status Load(std::span<const BatchPart> parts, StreamHandle stream) = 0;

  // Called once for a Load, or again after a time-out, perhaps on another thread, and before the
  // calls below. Wrong offsets fail as in CheckOffsets. The result is valid until the next Load.
  virtual absl::StatusOr<Distinct> Deduplicate(Deadline deadline) = 0;

  // It waits for no stream of the caller's but that of Load, and may be repeated after a time-out.
  virtual absl::StatusOr<KeysByOwner> SortByOwner(uint32_t ranks, Deadline deadline) = 0;

  // Where each distinct key's floats lie, as a list in device memory that is valid until the next
  // call of this. The runs have all the keys: by owner if they have been sorted so, and else in
  // their own order.
  virtual absl::StatusOr<std::span<float* const>> Addresses(std::span<const PackedRun> runs,
                                                            StreamHandle stream) = 0;

  // Gives each part its result, from the packed values at `rows`. A bag is added up from +0 in the
  // order of its keys, each times its weight, and for a mean then divided by their number. It waits
  // only if a result is not in device memory.
  virtual absl::Status Pool(std::span<float* const> rows, std::span<const RowArray> results,
                            StreamHandle stream, Deadline deadline) = 0;

  // Copies each part's gradient to its place in `kept`, as floats, that of a mean divided by its
  // bag's size. A NaN or an infinity among them or the weights goes into the device's Faults.
  virtual absl::Status KeepGradients(std::span<const ConstRowArray> gradients, float* kept,
                                     StreamHandle stream) = 0;

  // Whether Sum and Step can read these gradients where they lie. If so, a NaN or an infinity among
  // them or the weights goes into the device's Faults: on the CPU now, and on a GPU as they are
  // read.
  virtual bool Borrow(std::span<const ConstRowArray> gradients) = 0;

  // Writes dim floats for each key: the sum, over its positions, of the weight times the kept
  // gradient of the position's bag.
  virtual absl::Status Sum(const Gradients& gradients, std::span<float* const> sums,
                           StreamHandle stream) = 0;

  // Divides each such sum by `divisor`, and steps the key's full row with it as StepFullRows does,
  // at its table's entry in `lrs`. The CPU changes the row in place, and `stepped` is empty. A GPU
  // leaves it, and writes the new row to the key's address in `stepped`, a list in device memory.
  // A row that could not be stored goes into the device's Faults: the CPU leaves it as it was, and
  // a GPU sets its address in `stepped` to null.
  virtual absl::Status Step(const Gradients& gradients, std::span<float* const> rows,
                            std::span<float*> stepped, std::span<const double> lrs, float divisor,
                            StreamHandle stream) = 0;
};

// What has been met since they were last taken. Of several, any one.
struct Faults {
  struct Row {
    uint32_t table = 0;
    Key key = 0;
  };
  std::optional<uint32_t> non_finite_table;
  std::optional<Row> unstorable;
};

// Faults that are on their way from the device.
class QueuedFaults {
 public:
  virtual ~QueuedFaults() = default;  // Waits for nothing.
  virtual bool ready() const = 0;
  virtual absl::StatusOr<Faults> Wait(Deadline deadline) = 0;  // May be repeated.
};

// Thread-safe, with one thread at a time on the side stream and one on all others. It outlives what
// it makes.
class TrainDevice {
 public:
  virtual ~TrainDevice() = default;

  virtual std::string name() const = 0;  // "cpu" or "cuda:N".
  // The device's own stream, on which rows come and go while the caller's computes.
  virtual StreamHandle side_stream() const = 0;
  // For a thread that works only for this device. Otherwise each call would put the thread back on
  // GPU 0, and so every rank of a host would hold a context there.
  virtual void AdoptThread() const {}

  // What the calls below take for granted of the user's streams and arrays. `what` is the array's
  // name, in the plural.
  virtual absl::Status CheckStream(StreamHandle /*stream*/) const { return absl::OkStatus(); }
  virtual absl::Status CheckArray(const ConstRowArray& /*array*/, std::string_view /*what*/) const {
    return absl::OkStatus();
  }

  virtual absl::StatusOr<std::unique_ptr<Buffer>> Allocate(Memory memory, size_t floats) = 0;
  // Freeing waits for all work on a GPU. In a rank that serves another's call, that may be a kernel
  // of the application's that waits for the other rank. So once connected, only this frees memory.
  virtual void FreeRetired() {}
  virtual absl::StatusOr<std::unique_ptr<Marker>> NewMarker() = 0;
  virtual absl::StatusOr<std::unique_ptr<DeviceBatch>> NewBatch() = 0;
  virtual absl::StatusOr<std::unique_ptr<RowCache>> NewRowCache(const RowCacheOptions& options) = 0;
  // For arrays in its memory. Null if that is the host's.
  virtual absl::StatusOr<std::unique_ptr<Communicator>> Connect(const Rendezvous& /*rendezvous*/,
                                                                Deadline /*deadline*/) {
    return nullptr;
  }

  // From scattered to packed, and back. There may be no runs, and runs without rows.
  virtual absl::Status Gather(std::span<const RowRun> runs, StreamHandle stream) = 0;
  virtual absl::Status Scatter(std::span<const RowRun> runs, StreamHandle stream) = 0;

  // Between any of this device's memory, staging memory and the user's arrays. Staging memory is
  // read and written in stream order, and other host memory by the time that this returns. A null
  // `from` gives zeros.
  virtual absl::Status Copy(void* to, const void* from, size_t bytes, StreamHandle stream,
                            Deadline deadline) = 0;

  // sum[i] = (slices[i] + slices[floats + i] + ...) / divisor, over `count` slices, in that order
  // and in device memory.
  virtual absl::Status AddSlices(const float* slices, uint32_t count, size_t floats, float divisor,
                                 float* sum, StreamHandle stream) = 0;

  // The joined terms of each tile of each of the arrays, which are in device memory. It waits.
  virtual absl::StatusOr<std::vector<double>> JoinTiles(
      std::span<const std::span<const float>> arrays, Norm norm, StreamHandle stream,
      Deadline deadline) = 0;

  // Takes them in the order of `stream`.
  virtual absl::StatusOr<std::unique_ptr<QueuedFaults>> TakeFaults(StreamHandle stream) = 0;
};

struct TrainDeviceOptions {
  std::vector<TableSpec> tables;  // Each has an optimizer, so none is int8.
  uint32_t threads = 1;
};

std::unique_ptr<TrainDevice> OpenCpuTrainDevice(const TrainDeviceOptions& options);

// Chooses the GPU, and fails, as OpenCudaDevice does. Defined in client/cuda/.
absl::StatusOr<std::unique_ptr<TrainDevice>> OpenCudaTrainDevice(int ordinal,
                                                                 const TrainDeviceOptions& options);

// The present end of `stream`, on GPU `ordinal`. Defined in client/cuda/.
absl::StatusOr<std::unique_ptr<Marker>> MarkCudaStream(int ordinal, StreamHandle stream);

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_TRAIN_DEVICE_H_
