#include "client/train/row_reader.h"

#include "common/status_macros.h"
#include "hotrow/interrupt.h"

namespace hotrow::internal {

absl::Status RowReader::Read(std::span<const RowRef> rows, Deadline deadline) {
  absl::Status status = ReadInTurns(rows, deadline);
  abandoned_ = true;
  for (Request& request : requests_) request.answer = {};  // This waits for a thread.
  abandoned_ = false;
  return status;
}

absl::Status RowReader::ReadInTurns(std::span<const RowRef> rows, Deadline deadline) {
  for (size_t turn = 0; !rows.empty(); ++turn) {
    if (turn == requests_.size() && turn < kMostInFlight) HOTROW_RETURN_IF_ERROR(AddRequest());
    Request& request = requests_[turn % kMostInFlight];
    HOTROW_RETURN_IF_ERROR(Finish(request));
    HOTROW_RETURN_IF_ERROR(request.scattered->Wait(deadline));
    request.rows.Clear();
    while (!rows.empty() && request.rows.Add(rows.front())) rows = rows.subspan(1);
    request.rows.Arrange(request.staging->data());
    if (turn == 0 && rows.empty()) {
      request.answer = std::async(std::launch::deferred, &RowReader::Ask, this,
                                  std::cref(request.rows), deadline);
    } else {
      request.answer = std::async(std::launch::async, [this, &request, deadline] {
        const InterruptScope until_abandoned([this] { return abandoned_.load(); });
        return Ask(request.rows, deadline);
      });
    }
  }
  for (Request& request : requests_) HOTROW_RETURN_IF_ERROR(Finish(request));
  return absl::OkStatus();
}

absl::Status RowReader::AddRequest() {
  HOTROW_ASSIGN_OR_RETURN(auto staging, device_.Allocate(Memory::kStaging, RowList::kBufferFloats));
  HOTROW_ASSIGN_OR_RETURN(auto scattered, device_.NewMarker());
  requests_.push_back({RowList(tables_), std::move(staging), std::move(scattered)});
  return absl::OkStatus();
}

absl::Status RowReader::Ask(const RowList& rows, Deadline deadline) {
  std::vector<ReadPart> parts;
  for (const RowList::Section& section : rows.sections()) {
    parts.push_back({&tables_[section.table], Columns::kFullRow, section.keys, section.packed});
  }
  HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_.Begin({}));
  return call.backend().Read(parts, call.Within(deadline.remaining()).deadline());
}

absl::Status RowReader::Finish(Request& request) {
  if (!request.answer.valid()) return absl::OkStatus();
  const bool runs_here = request.answer.wait_for(Seconds(0)) == std::future_status::deferred;
  // The request has its own deadline, but only this thread hears of an interrupt.
  if (!runs_here && !Deadline::After(Deadline::Clock::duration::max()).Await(request.answer)) {
    abandoned_ = true;
  }
  HOTROW_RETURN_IF_ERROR(request.answer.get());
  HOTROW_ASSIGN_OR_RETURN(const auto addresses, cache_.Locate(request.rows.ids(), false));
  HOTROW_RETURN_IF_ERROR(device_.Scatter(request.rows.Runs(addresses), device_.side_stream()));
  return request.scattered->Set(device_.side_stream());
}

}  // namespace hotrow::internal
