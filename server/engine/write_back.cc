#include "server/engine/write_back.h"

#include "common/codec.h"
#include "common/give_way.h"
#include "common/logging.h"
#include "common/status.h"

namespace hotrow::engine {
namespace {

using storage::RowKey;

absl::Status AddShardRows(const WriteBuffer::Rows& rows, storage::Shard shard, uint64_t generation,
                          storage::RowStore::Add add) {
  constexpr size_t kAhead = 8;
  constexpr size_t kLine = row_cache::kCacheLineBytes;
  const size_t row_bytes = rows.row_floats() * sizeof(float);
  const std::vector<WriteBuffer::Entry> entries = rows.Sorted(shard);
  const size_t rows_per_piece = 1 + 32 * kKiB / (row_bytes + 128);
  std::string timed_row;
  for (size_t i = 0; i < entries.size(); ++i) {
    if (i + kAhead < entries.size() && entries[i + kAhead].row != nullptr) {
      const auto* const coming = reinterpret_cast<const char*>(entries[i + kAhead].row);
      for (size_t at = 0; at < std::min(row_bytes, 8 * kLine); at += kLine) {
        __builtin_prefetch(coming + at);
      }
    }
    if (i % rows_per_piece == 0) GiveWay();
    std::optional<std::string_view> value;
    if (entries[i].row != nullptr) {
      value.emplace(reinterpret_cast<const char*>(entries[i].row), row_bytes);
    }
    if (value && entries[i].time != storage::kUntimed) {
      value = timed_row.assign(*value).append(BytesOf(entries[i].time));
    }
    HOTROW_RETURN_IF_ERROR(add(RowKey(shard, generation, entries[i].hash), value));
  }
  return absl::OkStatus();
}

}  // namespace

WriteBack::WriteBack(Tiers& tiers, storage::RowStore& ssd, storage::Log& log)
    : tiers_(tiers), ssd_(ssd), log_(log), thread_([this] { Run(); }) {}

WriteBack::~WriteBack() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    changed_.NotifyAll();
  }
  thread_.join();
}

absl::StatusOr<uint64_t> WriteBack::ReadLogPosition(storage::RowStore& ssd) {
  HOTROW_ASSIGN_OR_RETURN(const auto stored, ssd.GetState(RowKey::ForLogPosition()));
  uint64_t next_record = 1;
  if (!stored || Decoder(*stored).Read(next_record)) return next_record;
  return absl::DataLossError("the stored log position is corrupt");
}

void WriteBack::Start(Job job) {
  const MutexLock lock(mutex_);
  HOTROW_CHECK(!job_);
  job_ = std::move(job);
  changed_.NotifyAll();
}

absl::Status WriteBack::Wait(Deadline deadline) {
  const MutexLock lock(mutex_);
  const uint64_t wanted_jobs = jobs_finished_ + (job_ ? 1 : 0);
  // An attempt that began before this call may have met a fault that has been mended since.
  const uint64_t fresh_attempt = attempts_begun_ + 1;
  while (jobs_finished_ < wanted_jobs) {
    if (attempts_ended_ >= fresh_attempt) return problem_;
    if (!problem_.ok() && attempts_begun_ < fresh_attempt) {
      retry_now_ = true;
      changed_.NotifyAll();
    }
    if (!changed_.WaitUntil(mutex_, deadline)) {
      return absl::DeadlineExceededError(
          "the deadline passed while waiting for rows to be written back to the SSD");
    }
  }
  return absl::OkStatus();
}

absl::Status WriteBack::problem() const {
  const MutexLock lock(mutex_);
  return problem_;
}

void WriteBack::Run() {
  constexpr auto kRetryInterval = std::chrono::seconds(2);
  const MutexLock lock(mutex_);
  while (!stopping_) {
    if (!job_) {
      changed_.Wait(mutex_);
      continue;
    }
    AwaitCompaction();
    if (stopping_) break;
    ++attempts_begun_;
    retry_now_ = false;
    const Job& job = *job_;
    mutex_.Unlock();
    const absl::Status status = Write(job);
    if (!status.ok()) spent_log_.Release();  // The disk may be full.
    mutex_.Lock();

    if (!status.ok() && problem_.ok()) LogWarning(Message(status));
    if (status.ok() && !problem_.ok()) LogInfo("writing rows back to the SSD works again");
    problem_ = status;
    ++attempts_ended_;
    changed_.NotifyAll();
    if (status.ok()) {
      job_.reset();
      ++jobs_finished_;
      ReturnLogSpace();
      continue;
    }
    const Deadline retry = Deadline::After(kRetryInterval);
    while (!stopping_ && !retry_now_ && changed_.WaitUntil(mutex_, retry)) {
    }
  }
}

// The next write-back goes on with it. A log that grows slowly has no use for it.
void WriteBack::ReturnLogSpace() {
  constexpr auto kPoll = std::chrono::milliseconds(20);
  const Deadline end = Deadline::After(std::chrono::seconds(8));
  while (spent_log_.held() && !stopping_ && !job_) {
    mutex_.Unlock();
    spent_log_.Shrink(log_.bytes() - trimmed_log_bytes_);
    if (end.expired()) spent_log_.Release();
    mutex_.Lock();
    if (!stopping_ && !job_) changed_.WaitUntil(mutex_, Deadline::After(kPoll));
  }
}

// A merge can take minutes, and writers cannot wait that long. So a backlog slows them down a few
// seconds at a time, and only one that threatens memory and file descriptors stops them.
void WriteBack::AwaitCompaction() {
  constexpr auto kPoll = std::chrono::milliseconds(10);
  const Deadline patience = Deadline::After(std::chrono::seconds(3));
  while (!stopping_) {
    const storage::Backlog backlog = ssd_.CompactionBacklog();
    if (backlog == storage::Backlog::kNone) return;
    if (backlog == storage::Backlog::kGrowing && patience.expired()) return;
    if (spent_log_.held()) {  // The merge needs the room, and the log goes on growing.
      mutex_.Unlock();
      spent_log_.Release();
      mutex_.Lock();
      continue;
    }
    changed_.WaitUntil(mutex_, Deadline::After(kPoll));
  }
}

absl::Status WriteBack::Write(const Job& job) {
  std::vector<std::pair<uint64_t, const WriteBuffer::Rows*>> tables;
  for (const auto& [generation, rows] : job.buffer->tables()) {
    if (!ssd_.dropped_tables().Contains(generation)) tables.emplace_back(generation, &rows);
  }
  const size_t files = job.buffer->bytes() < kMiB ? 1 : ssd_.files_per_ingest();
  const auto first_shard = [&](size_t file) { return job.ledgers.size() * file / files; };
  HOTROW_RETURN_IF_ERROR(ssd_.Ingest(files, [&](size_t file, storage::RowStore::Add add) {
    for (size_t index = first_shard(file); index < first_shard(file + 1); ++index) {
      if (file == 0) spent_log_.Shrink(log_.bytes() - trimmed_log_bytes_);
      const storage::Shard shard{static_cast<uint32_t>(index)};
      HOTROW_RETURN_IF_ERROR(add(RowKey::ForShardState(shard), job.ledgers[index]));
      for (const auto& [generation, rows] : tables) {
        HOTROW_RETURN_IF_ERROR(AddShardRows(*rows, shard, generation, add));
      }
    }
    if (file == 0) spent_log_.Release();
    if (file + 1 < files) return absl::OkStatus();
    return add(RowKey::ForLogPosition(), BytesOf(job.next_record));
  }));
  tiers_.Thaw();
  log_.Trim(job.next_record, spent_log_);
  trimmed_log_bytes_ = log_.bytes();
  return absl::OkStatus();
}

}  // namespace hotrow::engine
