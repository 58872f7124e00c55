#include "server/storage/log.h"

#include <algorithm>
#include <fstream>
#include <limits>

#include "common/logging.h"
#include "common/status.h"

namespace hotrow::storage {
namespace {

// The newest file starts at this record or later. It shows if that file has gone missing.
constexpr std::string_view kNewestName = "NEWEST";

absl::StatusOr<std::vector<uint64_t>> ListSegments(const Directory& directory) {
  HOTROW_ASSIGN_OR_RETURN(const std::vector<std::string> names, directory.List());
  std::vector<uint64_t> segments;
  for (const std::string& name : names) {
    if (const std::optional<uint64_t> first = ParseSegmentName(name)) segments.push_back(*first);
  }
  std::sort(segments.begin(), segments.end());
  return segments;
}

// Whether a loss of power explains why a segment stops early. If not, it has been corrupted, and
// going on would drop acknowledged writes.
bool ExplainedByPowerLoss(const SegmentContents& contents, bool is_last, uint64_t boot_id) {
  if (boot_id != 0 && contents.origin.boot_id == boot_id) return false;
  return !contents.origin.synced || (is_last && !contents.record_follows_damage);
}

}  // namespace

uint64_t CurrentBootId() {
  std::string id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  return id.empty() ? 0 : Checksum(id);
}

absl::Status Log::Create() {
  HOTROW_RETURN_IF_ERROR(directory_.Create());
  return StartSegment();
}

absl::Status Log::Recover(uint64_t first_wanted,
                          absl::FunctionRef<absl::Status(std::string_view payload)> replay) {
  HOTROW_ASSIGN_OR_RETURN(const std::vector<uint64_t> segments, ListSegments(directory_));
  HOTROW_ASSIGN_OR_RETURN(const uint64_t newest, directory_.ReadNumber(kNewestName));
  const bool lacks_oldest = segments.empty() || segments.front() > first_wanted;
  if (lacks_oldest || segments.back() < newest) {
    return Error(absl::StatusCode::kDataLoss,
                 "the log in {} is corrupt: the file with record {} is missing",
                 Quote(directory_.path()), lacks_oldest ? first_wanted : newest);
  }
  next_record_ = first_wanted;
  const auto visit = [&](uint64_t number, std::string_view payload) {
    if (number < first_wanted) return absl::OkStatus();
    next_record_ = number + 1;
    return replay(payload);
  };

  for (size_t i = 0; i < segments.size(); ++i) {
    const bool is_last = i + 1 == segments.size();
    const uint64_t end = is_last ? std::numeric_limits<uint64_t>::max() : segments[i + 1];
    const std::string name = SegmentName(segments[i]);
    if (end <= first_wanted) {
      HOTROW_RETURN_IF_ERROR(directory_.Delete(name));
      continue;
    }
    HOTROW_ASSIGN_OR_RETURN(const SegmentContents contents,
                            ReadSegment(directory_, segments[i], end, visit));
    const bool stops_early = contents.damaged || (!is_last && contents.next_record < end);
    if (stops_early && !ExplainedByPowerLoss(contents, is_last, boot_id_)) {
      return Error(
          absl::StatusCode::kDataLoss,
          "log file {0} is corrupt: record {1}, at byte {2}, is {3}. Restore the directory "
          "from a copy; or, to give up the writes from there on, cut the file to {2} bytes "
          "and remove NEWEST and the log files after it",
          Quote(directory_.PathOf(name)), contents.next_record, contents.valid_bytes,
          contents.damaged ? "damaged" : "missing");
    }
    // Later records will build on these, and may be synced.
    HOTROW_ASSIGN_OR_RETURN(const auto file, directory_.OpenToAppend(name));
    HOTROW_RETURN_IF_ERROR(FromRocks(file->Sync({}, nullptr), "cannot sync the log"));
    {
      const MutexLock lock(mutex_);
      segment_bytes_[segments[i]] = contents.valid_bytes;
    }
    if (!stops_early) continue;

    LogWarning(
        fmt::format("the machine has restarted, and the log ends in {} at byte {}: what "
                    "followed had not reached the disk",
                    Quote(directory_.PathOf(name)), contents.valid_bytes));
    HOTROW_RETURN_IF_ERROR(directory_.WriteNumber(kNewestName, segments[i]));
    for (size_t later = segments.size() - 1; later > i; --later) {
      const std::string later_name = SegmentName(segments[later]);
      HOTROW_RETURN_IF_ERROR(directory_.Rename(later_name, later_name + ".cut"));
    }
    break;
  }
  return StartSegment();
}

absl::Status Log::Append(std::string& record) {
  // Rows are bounded, but not what each of thousands of shards must be told beside them.
  if (record.size() - kRecordHeaderBytes > kMaxRecordBytes) {
    return Invalid(
        "the write needs a log record of more than {}, since it ends many lapsed leases or follows "
        "many writes that timed out: write fewer keys and tables at once",
        FormatSize(kMaxRecordBytes));
  }
  absl::Status status = WriteRecord(record);
  if (!status.ok()) file_.reset();
  const MutexLock lock(mutex_);
  if (status.ok()) segment_bytes_[segment_start_] += record.size();
  if (!status.ok() && problem_.ok()) LogWarning(Message(status));
  problem_ = status;
  return status;
}

absl::Status Log::WriteRecord(std::string& record) {
  if (file_ == nullptr) {
    // Whatever became of the new file, this record is not in it.
    const absl::Status started = StartSegment();
    if (!started.ok()) return {started.code(), started.message()};
  }
  SealRecord(next_record_, record);
  HOTROW_RETURN_IF_ERROR(FromRocks(file_->Append(record, {}, nullptr), "cannot write the log"));
  if (sync_) {
    HOTROW_RETURN_IF_ERROR(
        MarkOutcomeUnknown(FromRocks(file_->Sync({}, nullptr), "cannot sync the log")));
  }
  ++next_record_;
  return absl::OkStatus();
}

void Log::Rotate() {
  if ((file_ != nullptr && next_record_ == segment_start_) || !StartSegment().ok()) return;
  const MutexLock lock(mutex_);
  problem_ = absl::OkStatus();
}

absl::Status Log::StartSegment() {
  file_.reset();
  const std::string name = SegmentName(next_record_);
  const std::string header = EncodeSegmentHeader({next_record_, boot_id_, sync_});
  HOTROW_RETURN_IF_ERROR(directory_.Replace(name, header));
  HOTROW_RETURN_IF_ERROR(directory_.WriteNumber(kNewestName, next_record_));
  HOTROW_ASSIGN_OR_RETURN(file_, directory_.OpenToAppend(name));
  segment_start_ = next_record_;
  const MutexLock lock(mutex_);
  segment_bytes_[segment_start_] = header.size();
  return absl::OkStatus();
}

void Log::Trim(uint64_t first_needed, SpentFile& spent) {
  for (;;) {
    std::pair<uint64_t, uint64_t> oldest;
    {
      const MutexLock lock(mutex_);
      if (segment_bytes_.size() < 2 || std::next(segment_bytes_.begin())->first > first_needed) {
        return;
      }
      oldest = *segment_bytes_.begin();
      segment_bytes_.erase(oldest.first);
    }
    // A file that stays is deleted by the next recovery.
    const absl::Status status = spent.Delete(directory_, SegmentName(oldest.first), oldest.second);
    if (!status.ok()) LogWarning(Message(status));
  }
}

uint64_t Log::bytes() const {
  const MutexLock lock(mutex_);
  uint64_t total = 0;
  for (const auto& [first_record, size] : segment_bytes_) total += size;
  return total;
}

absl::Status Log::problem() const {
  const MutexLock lock(mutex_);
  return problem_;
}

}  // namespace hotrow::storage
