#include "server/storage/log_end.h"

#include "common/codec.h"
#include "common/status.h"

namespace hotrow::storage {
namespace {

constexpr std::string_view kLogEndName = "END";

struct StoredLogEnd {
  uint64_t synced_end;
  uint64_t written_end;
  uint64_t boot_id;
  uint64_t checksum;
};

StoredLogEnd WithItsChecksum(StoredLogEnd end) {
  end.checksum = Checksum(BytesOf(end).substr(0, sizeof end - sizeof end.checksum));
  return end;
}

}  // namespace

absl::StatusOr<uint64_t> LogEnd::Read() const {
  HOTROW_ASSIGN_OR_RETURN(const bool present, directory_.Has(kLogEndName));
  if (!present) return 0;
  HOTROW_ASSIGN_OR_RETURN(const std::string bytes, directory_.Read(kLogEndName));
  StoredLogEnd end{};
  if (!Decoder(bytes).Read(end) || end.checksum != WithItsChecksum(end).checksum) return 0;
  // What was written without a sync is in the page cache for as long as the kernel runs.
  return boot_id_ != 0 && end.boot_id == boot_id_ ? end.written_end : end.synced_end;
}

absl::Status LogEnd::Reset(uint64_t end) {
  const StoredLogEnd stored = WithItsChecksum({end, end, boot_id_});
  HOTROW_RETURN_IF_ERROR(directory_.Replace(kLogEndName, BytesOf(stored)));
  return FromRocks(directory_.file_system()->NewRandomRWFile(directory_.PathOf(kLogEndName), {},
                                                             &file_, nullptr),
                   "cannot open a file");
}

// The records are in the log by now, so a failure here must not fail them.
void LogEnd::Advance(uint64_t synced_end, uint64_t written_end) {
  const StoredLogEnd stored = WithItsChecksum({synced_end, written_end, boot_id_});
  file_->Write(0, BytesOf(stored), {}, nullptr).PermitUncheckedError();
}

}  // namespace hotrow::storage
