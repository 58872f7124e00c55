#ifndef HOTROW_CLIENT_TRAIN_ROW_WRITER_H_
#define HOTROW_CLIENT_TRAIN_ROW_WRITER_H_

#include <atomic>
#include <deque>
#include <memory>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "client/session.h"
#include "client/train/row_list.h"
#include "client/train/train_device.h"
#include "common/mutex.h"

namespace hotrow::internal {

// Whether a failed write or renewal can never succeed: the lease or the table is gone, or the store
// has been closed.
inline bool IsFinal(const absl::Status& status) {
  return absl::IsFailedPrecondition(status) || absl::IsNotFound(status) ||
         absl::IsInvalidArgument(status);
}

// Writes a trainer's dirty rows to the store in the background. It copies them out of the cache in
// parcels of one request each, and sends those one at a time, so a key's rows arrive in order. A
// parcel is sent again for as long as the store is out, and its rows can be read meanwhile.
//
// One thread calls it, except for the first three functions.
class RowWriter {
 public:
  RowWriter(Session& session, TrainDevice& device, std::span<const TableInfo> tables,
            size_t most_parcels);
  ~RowWriter();  // Abandons what has not been sent.

  // Not OK once rows can no longer be written.
  absl::Status failure() const;
  // Writes nothing more, since what is cached can no longer be trusted.
  void Fail(const absl::Status& why);
  uint64_t written_rows() const { return written_rows_; }

  // Starts a parcel, and waits for an earlier one to be acknowledged if there are too many.
  absl::Status Open(Deadline deadline);
  bool is_open() const { return open_ != nullptr; }
  // Returns false if the open parcel is full.
  bool Add(uint32_t table, Key key, float* row) { return open_->rows.Add(table, key, row); }
  // Gathers the open parcel's rows, if there is one, on the side stream, and queues it.
  absl::Status Ship(uint64_t lease);

  // How many parcels the store has yet to acknowledge.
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

  absl::Status AwaitAtMost(size_t parcels, Deadline deadline);
  void Run();
  absl::Status Send(const Parcel& parcel);

  Session& session_;
  TrainDevice& device_;
  const std::span<const TableInfo> tables_;
  const size_t most_parcels_;

  std::unique_ptr<Parcel> open_;
  std::deque<std::unique_ptr<Parcel>> shipped_;  // Oldest first. It ends with those of `queue_`.
  std::vector<std::unique_ptr<Parcel>> spare_;
  absl::flat_hash_map<std::pair<uint32_t, Key>, float*> unacknowledged_;

  mutable Mutex mutex_;
  CondVar changed_;
  std::deque<const Parcel*> queue_ ABSL_GUARDED_BY(mutex_);
  absl::Status last_attempt_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::atomic<uint64_t> written_rows_{0};
  std::thread thread_;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_ROW_WRITER_H_
