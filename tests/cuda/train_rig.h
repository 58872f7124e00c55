// Drives a TrainDevice through a batch, and notes every bit that comes out.

#ifndef HOTROW_TESTS_CUDA_TRAIN_RIG_H_
#define HOTROW_TESTS_CUDA_TRAIN_RIG_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "client/train/train_device.h"
#include "tests/support/status_matchers.h"

namespace hotrow::test {

struct TestPart {
  uint32_t table = 0;
  Pooling pooling = Pooling::kNone;
  std::vector<Key> keys;
  std::vector<int64_t> offsets;
  std::vector<float> weights;
  std::vector<float> gradient;
};

// Where the user's arrays are. A misaligned one is an item past a multiple of 16 bytes.
enum class Where : uint8_t { kHost, kPinned, kDevice, kMisaligned, kEachElsewhere };

struct Trial {
  std::vector<TestPart> parts;
  Where where = Where::kDevice;
  bool aligned_rows = true;  // False: cached rows and sums are a word apart.
  bool lists_on_device = false;
  bool borrow = false;  // If the device can.
  double lr = 0.05;
  float divisor = 1;
  bool sum = true;
  int steps = 2;
};

// All of it as bits, with the gaps between rows.
struct Outcome {
  std::vector<Key> keys;
  std::vector<uint32_t> first_positions, table_ends, results, sums, rows_before, rows;
  internal::Faults faults;
  bool borrowed = false;
};

// Keys are below `distinct`, small ones far more often, or else the same far apart. Gradients have
// many magnitudes, so their sums depend on the order.
TestPart RandomPart(std::mt19937_64& random, uint32_t table, uint32_t dim, size_t keys,
                    Key distinct, Pooling pooling, bool weighted);

inline Deadline Patiently() { return Deadline::After(std::chrono::seconds(60)); }

class TrainRig {
 public:
  // Calls go to one of `streams` after another.
  TrainRig(std::unique_ptr<internal::TrainDevice> device, std::vector<TableSpec> tables,
           std::vector<void*> streams = {nullptr});

  internal::TrainDevice& device() { return *device_; }
  internal::DeviceBatch& batch() { return *batch_; }

  absl::Status Load(const Trial& trial);
  // Every row starts as a function of its key. The rig's one batch is used again and again.
  absl::StatusOr<Outcome> Run(const Trial& trial);

  // Device memory of exactly this size, which lasts until the next Run ends.
  float* Upload(std::span<const float> values);
  std::vector<uint32_t> Download(const float* values, size_t count);
  // A copy of the list in such memory.
  std::span<float*> UploadList(const std::vector<float*>& list) {
    return Place(list, Where::kDevice);
  }

 private:
  struct Rows {
    std::vector<float*> addresses;
    float* memory = nullptr;
    size_t floats = 0;
  };

  void* NextStream() { return streams_[calls_++ % streams_.size()]; }
  void* Place(const void* values, size_t bytes, size_t item_bytes, Where where);
  template <typename T>
  std::span<T> Place(const std::vector<T>& values, Where where) {
    return {static_cast<T*>(Place(values.data(), values.size() * sizeof(T), sizeof(T), where)),
            values.size()};
  }
  // Overwrites the arrays in host memory, which a call must be done with when it returns.
  void SpoilHostArrays();
  enum class Content : uint8_t { kSums, kRows, kSpareRows };
  Rows PlaceRows(const Outcome& outcome, bool aligned, Content content);
  const TableSpec& SpecOf(const Outcome& outcome, size_t number) const;
  template <typename T>
  std::vector<T> Fetch(std::span<const T> values);
  // Copies the rows that a GPU's step left behind. Returns whether there were any.
  bool CopyUnstepped(const Outcome& outcome, std::span<float* const> stepped, const Rows& from,
                     const Rows& to);

  const std::unique_ptr<internal::TrainDevice> device_;
  const std::vector<TableSpec> tables_;
  const std::vector<void*> streams_;
  const std::unique_ptr<internal::DeviceBatch> batch_;
  std::vector<std::string> names_;
  size_t calls_ = 0;
  size_t placed_ = 0;
  size_t gradient_floats_ = 0;
  std::vector<std::unique_ptr<internal::Buffer>> buffers_;
  std::deque<std::vector<Key>> pageable_;
  std::vector<std::span<char>> host_arrays_;
};

// Adds a failure for each thing that differs, but for the faults.
void ExpectSameBits(const Outcome& got, const Outcome& expected);

}  // namespace hotrow::test

#endif  // HOTROW_TESTS_CUDA_TRAIN_RIG_H_
