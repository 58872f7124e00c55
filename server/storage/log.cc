#include "server/storage/log.h"

#include <algorithm>
#include <fstream>
#include <limits>

#include "common/counted.h"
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
  return StartAppending();
}

absl::Status Log::Recover(uint64_t first_wanted, Replay replay, AcceptLoss accept_loss) {
  HOTROW_ASSIGN_OR_RETURN(const std::vector<uint64_t> segments, ListSegments(directory_));
  HOTROW_ASSIGN_OR_RETURN(const uint64_t newest, directory_.ReadNumber(kNewestName));
  HOTROW_ASSIGN_OR_RETURN(const uint64_t acknowledged_end, end_.Read());
  const auto lose = [&](const std::string& damage, uint64_t first_lost) {
    if (acknowledged_end <= first_lost) return accept_loss(damage);
    return accept_loss(fmt::format("{}, so the acknowledged writes of {} ({} to {}) are lost",
                                   damage, Counted(acknowledged_end - first_lost, "record"),
                                   first_lost, acknowledged_end - 1));
  };
  const bool lacks_oldest = segments.empty() || segments.front() > first_wanted;
  const bool lacks_file = lacks_oldest || segments.back() < newest;
  if (lacks_file) {
    const uint64_t missing = lacks_oldest ? first_wanted : newest;
    HOTROW_RETURN_IF_ERROR(
        lose(fmt::format("the log in {} is corrupt: the file with record {} is missing",
                         Quote(directory_.path()), missing),
             missing));
  }
  next_record_ = first_wanted;
  Stop stop;
  if (!lacks_oldest) {
    HOTROW_ASSIGN_OR_RETURN(stop, ReplaySegments(segments, replay));
  }
  if (!stop.damage.empty()) {
    HOTROW_RETURN_IF_ERROR(lose(stop.damage, next_record_));
  } else if (next_record_ < acknowledged_end && !lacks_file) {
    HOTROW_RETURN_IF_ERROR(
        lose("the log has been cut short, and ends in " + stop.place, next_record_));
  } else if (stop.is_early) {
    LogWarning(fmt::format(
        "the machine has restarted, and the log ends in {}: what followed had not reached the disk",
        stop.place));
  }
  if (stop.segments_kept < segments.size()) {
    HOTROW_RETURN_IF_ERROR(directory_.WriteNumber(kNewestName, 0));
  }
  for (size_t later = segments.size(); later-- > stop.segments_kept;) {
    const std::string name = SegmentName(segments[later]);
    HOTROW_RETURN_IF_ERROR(directory_.Rename(name, name + ".cut"));
  }
  return StartAppending();
}

absl::StatusOr<Log::Stop> Log::ReplaySegments(const std::vector<uint64_t>& segments,
                                              Replay replay) {
  const uint64_t first_wanted = next_record_;
  const auto visit = [&](uint64_t number, std::string_view payload) {
    if (number < first_wanted) return absl::OkStatus();
    next_record_ = number + 1;
    return replay(payload);
  };
  Stop stop;
  while (stop.segments_kept < segments.size() && !stop.is_early) {
    const uint64_t first = segments[stop.segments_kept++];
    const bool is_last = stop.segments_kept == segments.size();
    const uint64_t end =
        is_last ? std::numeric_limits<uint64_t>::max() : segments[stop.segments_kept];
    const std::string name = SegmentName(first);
    if (end <= first_wanted) {
      HOTROW_RETURN_IF_ERROR(directory_.Delete(name));
      continue;
    }
    HOTROW_ASSIGN_OR_RETURN(const SegmentContents contents,
                            ReadSegment(directory_, first, end, visit));
    stop.place = fmt::format("{} at byte {}", Quote(directory_.PathOf(name)), contents.valid_bytes);
    stop.is_early = contents.damaged || (!is_last && contents.next_record < end);
    if (stop.is_early && !ExplainedByPowerLoss(contents, is_last, boot_id_)) {
      stop.damage = fmt::format("log file {} is corrupt: record {}, at byte {}, is {}",
                                Quote(directory_.PathOf(name)), contents.next_record,
                                contents.valid_bytes, contents.damaged ? "damaged" : "missing");
    }
    // Later records will build on these, and may be synced.
    HOTROW_ASSIGN_OR_RETURN(const auto file, directory_.OpenToAppend(name));
    HOTROW_RETURN_IF_ERROR(FromRocks(file->Sync({}, nullptr), "cannot sync the log"));
    const MutexLock lock(mutex_);
    segment_bytes_[first] = contents.valid_bytes;
  }
  return stop;
}

absl::Status Log::StartAppending() {
  HOTROW_RETURN_IF_ERROR(StartSegment());
  synced_end_ = next_record_;
  return end_.Reset(next_record_);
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
  if (sync_) synced_end_ = next_record_;
  end_.Advance(synced_end_, next_record_);
  return absl::OkStatus();
}

absl::Status Log::Sync() {
  while (synced_end_ < next_record_) {
    std::unique_ptr<rocksdb::FSWritableFile> file;
    uint64_t first = 0;
    uint64_t end = 0;
    {
      const MutexLock lock(mutex_);  // Or opening could bring back a file that has been trimmed.
      auto segment = segment_bytes_.upper_bound(synced_end_);
      if (segment != segment_bytes_.begin()) --segment;
      first = segment->first;
      end = ++segment != segment_bytes_.end() ? segment->first : next_record_;
      HOTROW_ASSIGN_OR_RETURN(file, directory_.OpenToAppend(SegmentName(first)));
    }
    // The kernel reports a page that it could not write only once.
    if (std::exchange(unsyncable_segment_, first) == first) {
      return absl::InternalError("cannot sync the log, since an earlier sync has failed");
    }
    HOTROW_RETURN_IF_ERROR(FromRocks(file->Sync({}, nullptr), "cannot sync the log"));
    unsyncable_segment_ = 0;
    synced_end_ = end;
    end_.Advance(synced_end_, next_record_);
  }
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
