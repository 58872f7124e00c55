#ifndef HOTROW_CLIENT_TRAIN_RANK_GROUP_H_
#define HOTROW_CLIENT_TRAIN_RANK_GROUP_H_

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "client/train/scratch_buffer.h"
#include "client/train/train_device.h"

namespace hotrow::internal {

// Where a call's work goes, and when it gives up.
struct Turn {
  StreamHandle stream;
  Deadline deadline;
};

// The links between a job's ranks. One rank alone has neither.
struct RankLinks {
  std::unique_ptr<Communicator> host;    // For messages, and on the CPU for arrays too.
  std::unique_ptr<Communicator> device;  // For arrays on a GPU.
};

// A job's collective operations, all made of the communicators' one. Once an operation has failed,
// all later ones fail too. One thread at a time.
class RankGroup {
 public:
  RankGroup(TrainDevice& device, uint32_t rank, uint32_t size, RankLinks links)
      : device_(device), rank_(rank), size_(size), links_(std::move(links)) {}

  uint32_t rank() const { return rank_; }
  uint32_t size() const { return size_; }
  uint64_t sent_bytes() const { return sent_bytes_; }  // Thread-safe.
  const absl::Status& broken() const { return broken_; }

  // Returns `status`. If it is an error, which this rank met alone and in the midst of an exchange,
  // breaks the group so that no other rank is left waiting.
  absl::Status BreakOn(const absl::Status& status);

  // As Communicator::AllToAll, but this rank's own entry is carried out too.
  absl::Status AllToAll(std::span<const Transfer> by_rank, const Turn& turn);

  // Sends each rank its message, and returns theirs. No GPU takes part.
  absl::StatusOr<std::vector<std::string>> Exchange(std::vector<std::string> by_rank,
                                                    const Turn& turn);
  // Returns on every rank the error of the first that has one.
  absl::Status Settle(const absl::Status& mine, const Turn& turn);

  // `values` are the user's, and stay as they are on failure. Null takes part without any.
  absl::Status AllReduce(float* values, size_t count, float divisor, const Turn& turn);
  absl::Status Broadcast(std::span<float> values, uint32_t root, const Turn& turn);

 private:
  absl::Status Send(Communicator& link, std::span<const Transfer> by_rank, const Turn& turn);
  absl::Status ExchangeBytes(std::span<const std::string_view> out,
                             std::span<const size_t> in_sizes, std::string& in, const Turn& turn);
  absl::Status Reduce(float* values, size_t count, float divisor, const Turn& turn);
  absl::Status Spread(std::span<float> values, uint32_t root, const Turn& turn);

  TrainDevice& device_;
  const uint32_t rank_;
  const uint32_t size_;
  ScratchBuffer outgoing_{device_};
  ScratchBuffer incoming_{device_};
  RankLinks links_;
  absl::Status broken_;
  std::atomic<uint64_t> sent_bytes_{0};
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_RANK_GROUP_H_
