#include "client/train/row_writer.h"

#include "common/catalog.h"
#include "common/status.h"
#include "hotrow/interrupt.h"

namespace hotrow::internal {
namespace {

// Calls visit(table, key, copy) for each row of a list that has been arranged.
template <typename Visit>
void ForEachCopy(const RowList& rows, const Visit& visit) {
  for (const RowList::Section& section : rows.sections()) {
    for (size_t i = 0; i < section.keys.size(); ++i) {
      visit(section.table, section.keys[i], section.packed + i * section.words);
    }
  }
}

}  // namespace

RowWriter::RowWriter(Session& session, RowCache& cache, std::span<const TableInfo> tables,
                     size_t most_parcels)
    : session_(session), cache_(cache), tables_(tables), most_parcels_(most_parcels / kLanes) {
  for (Lane& lane : lanes_) lane.thread = std::thread([this, &lane] { Run(lane); });
}

RowWriter::~RowWriter() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    changed_.NotifyAll();
  }
  for (Lane& lane : lanes_) lane.thread.join();
}

absl::Status RowWriter::failure() const {
  const MutexLock lock(mutex_);
  return failure_;
}

void RowWriter::Fail(const absl::Status& why) {
  const MutexLock lock(mutex_);
  failure_.Update(why);
  changed_.NotifyAll();
}

absl::Status RowWriter::Open(Deadline deadline) {
  HOTROW_RETURN_IF_ERROR(AwaitAtMost(most_parcels_ - 1, deadline));
  for (Lane& lane : lanes_) {
    if (lane.open != nullptr) continue;
    HOTROW_ASSIGN_OR_RETURN(lane.open, TakeSpare());
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<RowWriter::Parcel>> RowWriter::TakeSpare() {
  std::unique_ptr<Parcel> parcel;
  if (!spare_.empty()) {
    parcel = std::move(spare_.back());
    spare_.pop_back();
    return parcel;
  }
  parcel = std::make_unique<Parcel>(Parcel{RowList(tables_)});
  HOTROW_ASSIGN_OR_RETURN(parcel->buffer,
                          device_.Allocate(Memory::kStaging, RowList::kBufferFloats));
  HOTROW_ASSIGN_OR_RETURN(parcel->gathered, device_.NewMarker());
  return parcel;
}

void RowWriter::Recycle(std::unique_ptr<Parcel> parcel) {
  if (std::exchange(parcel->indexed, false)) {
    ForEachCopy(parcel->rows, [&](uint32_t table, Key key, const float* copy) {
      const auto newest = unacknowledged_.find({table, key});
      if (newest->second == copy) unacknowledged_.erase(newest);
    });
  }
  parcel->rows.Clear();
  spare_.push_back(std::move(parcel));
}

absl::Status RowWriter::Gather(Parcel& parcel) {
  parcel.rows.Arrange(parcel.buffer->data());
  HOTROW_ASSIGN_OR_RETURN(const auto addresses, cache_.Locate(parcel.rows.ids(), true));
  HOTROW_RETURN_IF_ERROR(device_.Gather(parcel.rows.Runs(addresses), device_.side_stream()));
  return parcel.gathered->Set(device_.side_stream());
}

absl::Status RowWriter::Ship(uint64_t lease) {
  for (Lane& lane : lanes_) {
    std::unique_ptr<Parcel> parcel = std::move(lane.open);
    if (parcel == nullptr) continue;
    if (parcel->rows.empty()) {
      Recycle(std::move(parcel));
      continue;
    }
    parcel->lease = lease;
    const absl::Status gathered = Gather(*parcel);
    const MutexLock lock(mutex_);
    failure_.Update(gathered);
    lane.queue.push_back(parcel.get());
    lane.shipped.push_back(std::move(parcel));
    changed_.NotifyAll();
  }
  return failure();
}

size_t RowWriter::Collect() {
  size_t most = 0;
  for (Lane& lane : lanes_) {
    const size_t queued = [&] {
      const MutexLock lock(mutex_);
      return lane.queue.size();
    }();
    for (; lane.shipped.size() > queued; lane.shipped.pop_front()) {
      Recycle(std::move(lane.shipped.front()));
    }
    most = std::max(most, queued);
  }
  return most;
}

void RowWriter::IndexUnacknowledged() {
  Collect();
  for (const Lane& lane : lanes_) {
    for (const std::unique_ptr<Parcel>& parcel : lane.shipped) {
      if (std::exchange(parcel->indexed, true)) continue;
      ForEachCopy(parcel->rows, [&](uint32_t table, Key key, float* copy) {
        unacknowledged_[{table, key}] = copy;
      });
    }
  }
}

absl::Status RowWriter::AwaitAtMost(size_t parcels, Deadline deadline) {
  for (const Lane& lane : lanes_) {
    const MutexLock lock(mutex_);
    while (failure_.ok() && lane.queue.size() > parcels) {
      if (changed_.WaitUntil(mutex_, deadline)) continue;
      return Error(absl::StatusCode::kDeadlineExceeded,
                   "the deadline passed before the store took the changed rows, which are kept{}{}",
                   last_attempt_.ok() ? "" : ": ", Message(last_attempt_));
    }
    HOTROW_RETURN_IF_ERROR(failure_);
  }
  Collect();
  return absl::OkStatus();
}

void RowWriter::Run(Lane& lane) {
  device_.AdoptThread();
  const InterruptScope until_stopped([this] { return stopping_.load(); });
  const MutexLock lock(mutex_);
  while (!stopping_) {
    if (lane.queue.empty() || !failure_.ok()) {
      changed_.Wait(mutex_);
      continue;
    }
    const Parcel& parcel = *lane.queue.front();
    mutex_.Unlock();
    absl::Status status = Send(parcel);
    mutex_.Lock();
    last_attempt_ = std::move(status);
    if (last_attempt_.ok()) {
      written_rows_ += parcel.rows.size();
      lane.queue.pop_front();
    } else if (IsFinal(last_attempt_)) {
      failure_ = Annotate(last_attempt_, "the trainer can no longer write its rows");
    } else if (!stopping_) {
      changed_.WaitUntil(mutex_, Deadline::After(std::chrono::milliseconds(100)));
    }
    changed_.NotifyAll();
  }
}

absl::Status RowWriter::Send(const Parcel& parcel) {
  HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_.Begin({}));
  HOTROW_RETURN_IF_ERROR(parcel.gathered->Wait(call.deadline()));
  std::vector<WritePart> parts;
  for (const RowList::Section& section : parcel.rows.sections()) {
    parts.push_back({.table = &tables_[section.table],
                     .op = WriteOp::kAssignFullRow,
                     .keys = section.keys,
                     .rows = {section.packed, section.keys.size() * section.words},
                     .lease = parcel.lease});
  }
  absl::Status status = call.backend().Write(parts, call.deadline());
  for (const auto& listener : session_.Listeners()) {
    for (const WritePart& part : parts)
      listener->OnWrite(FirstGenerationOf(*part.table), part.keys);
  }
  return status;
}

}  // namespace hotrow::internal
