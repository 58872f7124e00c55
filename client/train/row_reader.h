#ifndef HOTROW_CLIENT_TRAIN_ROW_READER_H_
#define HOTROW_CLIENT_TRAIN_ROW_READER_H_

#include <atomic>
#include <deque>
#include <future>
#include <memory>
#include <span>

#include "client/session.h"
#include "client/train/row_cache.h"
#include "client/train/row_list.h"

namespace hotrow::internal {

// Reads rows from the store into a trainer's cache. Several requests are in flight while the rows
// of those that are back go to their slots, on the side stream. One thread at a time.
class RowReader {
 public:
  RowReader(Session& session, RowCache& cache, std::span<const TableInfo> tables)
      : session_(session), cache_(cache), tables_(tables) {}

  // Each request has the store's time-out, and ends by `deadline` at the latest. The last rows may
  // still be on their way on the side stream.
  absl::Status Read(std::span<const RowRef> rows, Deadline deadline);

 private:
  static constexpr size_t kMostInFlight = 4;

  struct Request {
    RowList rows;
    std::unique_ptr<Buffer> staging;
    std::unique_ptr<Marker> scattered;  // After the last work that used `staging`.
    std::future<absl::Status> answer;   // Valid while it is in flight.
  };

  absl::Status ReadInTurns(std::span<const RowRef> rows, Deadline deadline);
  absl::Status AddRequest();
  absl::Status Ask(const RowList& rows, Deadline deadline);
  absl::Status Finish(Request& request);

  Session& session_;
  RowCache& cache_;
  TrainDevice& device_ = cache_.device();
  const std::span<const TableInfo> tables_;
  std::deque<Request> requests_;
  std::atomic<bool> abandoned_{false};
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_ROW_READER_H_
