#ifndef HOTROW_CLIENT_TRAIN_ROW_WRITER_H_
#define HOTROW_CLIENT_TRAIN_ROW_WRITER_H_

#include <array>
#include <atomic>
#include <deque>
#include <memory>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "client/session.h"
#include "client/train/row_cache.h"
#include "client/train/row_list.h"
#include "common/mutex.h"

namespace hotrow::internal {

// Whether a failed write or renewal can never succeed: the lease or the table is gone, or the store
// has been closed.
inline bool IsFinal(const absl::Status& status) {
  return absl::IsFailedPrecondition(status) || absl::IsNotFound(status) ||
         absl::IsInvalidArgument(status);
}

// Writes a trainer's dirty rows to the store in the background. It copies them out of the cache in
// parcels of one request each. A key always takes the same one of a few lanes, and each lane sends
// one parcel at a time, so a key's rows arrive in order. A parcel is sent again for as long as the
// store is out, and its rows can be read meanwhile.
//
// One thread calls it, except for the first three functions.
class RowWriter {
 public:
  // With two, one request is on the wire or being checked while the store commits another.
  static constexpr size_t kLanes = 2;
  // Rows for this much, of any keys, nearly always fit in the open parcels.
  static constexpr size_t kOpenBytes = kLanes * kRequestBytes / 16 * 15;

  RowWriter(Session& session, RowCache& cache, std::span<const TableInfo> tables,
            size_t most_parcels);
  ~RowWriter();  // Abandons what has not been sent.

  // Not OK once rows can no longer be written.
  absl::Status failure() const;
  // Writes nothing more, since what is cached can no longer be trusted.
  void Fail(const absl::Status& why);
  uint64_t written_rows() const { return written_rows_; }

  // Starts a parcel in each lane, and waits for earlier ones to be acknowledged if there are too
  // many.
  absl::Status Open(Deadline deadline);
  // Returns false if the row's parcel is full or not open.
  bool Add(const RowRef& row) {
    // The hash's high bits choose the rank and the shard.
    Parcel* const parcel = lanes_[HashKey(row.key) % kLanes].open.get();
    return parcel != nullptr && parcel->rows.Add(row);
  }
  // Gathers the open parcels' rows on the side stream, marks them clean, and queues them.
  absl::Status Ship(uint64_t lease);

  // How many parcels the store has yet to acknowledge, in the lane that has most.
  size_t Collect();
  // Lets Find know the rows of those parcels. When the store keeps up, there are none to index.
  void IndexUnacknowledged();
  // The newest indexed copy of a row, in staging memory, or null if the store has acknowledged it.
  float* Find(uint32_t table, Key key) const {
    if (unacknowledged_.empty()) return nullptr;
    const auto found = unacknowledged_.find({table, key});
    return found == unacknowledged_.end() ? nullptr : found->second;
  }

  absl::Status Drain(Deadline deadline) { return AwaitAtMost(0, deadline); }

 private:
  struct Parcel {
    RowList rows;
    std::unique_ptr<Buffer> buffer;
    std::unique_ptr<Marker> gathered;
    uint64_t lease = 0;
    bool indexed = false;
  };

  struct Lane {
    std::unique_ptr<Parcel> open;
    std::deque<std::unique_ptr<Parcel>> shipped;  // Oldest first. It ends with those of `queue`.
    std::deque<const Parcel*> queue;              // Guarded by `mutex_`.
    std::thread thread;
  };

  absl::StatusOr<std::unique_ptr<Parcel>> TakeSpare();
  absl::Status Gather(Parcel& parcel);
  void Recycle(std::unique_ptr<Parcel> parcel);
  absl::Status AwaitAtMost(size_t parcels, Deadline deadline);
  void Run(Lane& lane);
  absl::Status Send(const Parcel& parcel);

  Session& session_;
  RowCache& cache_;
  TrainDevice& device_ = cache_.device();
  const std::span<const TableInfo> tables_;
  const size_t most_parcels_;  // In a lane.

  std::array<Lane, kLanes> lanes_;
  std::vector<std::unique_ptr<Parcel>> spare_;
  absl::flat_hash_map<std::pair<uint32_t, Key>, float*> unacknowledged_;

  mutable Mutex mutex_;
  CondVar changed_;

  absl::Status last_attempt_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> stopping_{false};  // Set under `mutex_`.
  std::atomic<uint64_t> written_rows_{0};
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_ROW_WRITER_H_
