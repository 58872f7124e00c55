#include "server/storage/log_segment.h"

#include <charconv>

#include "common/codec.h"
#include "common/status.h"
#include "server/storage/catalog_file.h"

namespace hotrow::storage {
namespace {

constexpr uint64_t kSegmentMagic = 0x474c776f72746f68;  // "hotrowLG"
constexpr std::string_view kRecordMagic = "hREC";

struct SegmentHeader {
  uint64_t magic;
  uint32_t format;
  uint32_t synced;
  uint64_t first_record;
  uint64_t boot_id;
  uint64_t checksum;
};

struct RecordHeader {
  char magic[4];
  uint32_t payload_bytes;
  uint64_t number;
  uint64_t payload_checksum;
  uint64_t checksum;
};
static_assert(sizeof(SegmentHeader) == 40 && sizeof(RecordHeader) == kRecordHeaderBytes);

// Each header ends in the checksum of what comes before it.
template <typename Header>
uint64_t ChecksumOfHeader(const Header& header) {
  return Checksum(BytesOf(header).substr(0, sizeof header - sizeof header.checksum));
}

template <typename Header>
bool ParseHeader(std::string_view bytes, Header& header) {
  return Decoder(bytes).Read(header) && header.checksum == ChecksumOfHeader(header);
}

// Reads up to `bytes` at `offset` into `buffer`; fewer only at the end of the file.
absl::Status ReadAt(const rocksdb::FSRandomAccessFile& file, uint64_t offset, size_t bytes,
                    std::string& buffer) {
  buffer.reserve(kKiB);  // Off the string's own storage, and so aligned for any field.
  buffer.resize(bytes);
  rocksdb::Slice result;
  HOTROW_RETURN_IF_ERROR(FromRocks(file.Read(offset, bytes, {}, &result, buffer.data(), nullptr),
                                   "cannot read the log"));
  buffer.resize(result.size());
  return absl::OkStatus();
}

// Whether the record after the damaged one at `offset` can be found.
absl::StatusOr<bool> FindsRecordAfter(const rocksdb::FSRandomAccessFile& file, uint64_t offset,
                                      uint64_t damaged_number) {
  std::string rest;
  HOTROW_RETURN_IF_ERROR(ReadAt(file, offset, kMaxRecordBytes + 2 * kRecordHeaderBytes, rest));
  for (size_t at = rest.find(kRecordMagic, 1); at != std::string::npos;
       at = rest.find(kRecordMagic, at + 1)) {
    RecordHeader header{};
    if (ParseHeader(std::string_view{rest}.substr(at), header) && header.number > damaged_number) {
      return true;
    }
  }
  return false;
}

}  // namespace

std::string SegmentName(uint64_t first_record) { return fmt::format("{:020}.log", first_record); }

std::optional<uint64_t> ParseSegmentName(std::string_view name) {
  uint64_t first_record = 0;
  std::from_chars(name.data(), name.data() + name.size(), first_record);
  return name == SegmentName(first_record) ? std::optional(first_record) : std::nullopt;
}

std::string EncodeSegmentHeader(const SegmentOrigin& origin) {
  SegmentHeader header = {kSegmentMagic, kFormatVersion, origin.synced ? 1U : 0U,
                          origin.first_record, origin.boot_id};
  header.checksum = ChecksumOfHeader(header);
  return std::string(BytesOf(header));
}

void SealRecord(uint64_t number, std::string& record) {
  const std::string_view payload = std::string_view{record}.substr(kRecordHeaderBytes);
  HOTROW_CHECK(payload.size() <= kMaxRecordBytes);
  RecordHeader header = {{}, static_cast<uint32_t>(payload.size()), number, Checksum(payload)};
  kRecordMagic.copy(header.magic, sizeof header.magic);
  header.checksum = ChecksumOfHeader(header);
  BytesOf(header).copy(record.data(), sizeof header);
}

absl::StatusOr<SegmentContents> ReadSegment(
    const Directory& directory, uint64_t first_record, uint64_t end_record,
    absl::FunctionRef<absl::Status(uint64_t number, std::string_view payload)> visit) {
  const std::string path = directory.PathOf(SegmentName(first_record));
  std::unique_ptr<rocksdb::FSRandomAccessFile> file;
  HOTROW_RETURN_IF_ERROR(
      FromRocks(directory.file_system()->NewRandomAccessFile(path, {}, &file, nullptr),
                "cannot open the log"));

  std::string buffer;
  SegmentHeader segment{};
  HOTROW_RETURN_IF_ERROR(ReadAt(*file, 0, sizeof segment, buffer));
  if (!ParseHeader(buffer, segment) || segment.magic != kSegmentMagic ||
      segment.format > kFormatVersion || segment.first_record != first_record) {
    return Error(absl::StatusCode::kDataLoss, "log file {} is corrupt: its header is damaged",
                 Quote(path));
  }

  SegmentContents contents = {
      {first_record, segment.boot_id, segment.synced != 0}, first_record, sizeof segment};
  while (contents.next_record < end_record) {
    RecordHeader header{};
    HOTROW_RETURN_IF_ERROR(ReadAt(*file, contents.valid_bytes, sizeof header, buffer));
    if (buffer.size() < sizeof header) break;
    contents.damaged = !ParseHeader(buffer, header) || header.number != contents.next_record ||
                       header.payload_bytes > kMaxRecordBytes;
    if (contents.damaged) break;
    HOTROW_RETURN_IF_ERROR(
        ReadAt(*file, contents.valid_bytes + sizeof header, header.payload_bytes, buffer));
    if (buffer.size() < header.payload_bytes) break;
    contents.damaged = Checksum(buffer) != header.payload_checksum;
    if (contents.damaged) break;
    HOTROW_RETURN_IF_ERROR(Annotate(visit(header.number, buffer), "replaying " + Quote(path)));
    ++contents.next_record;
    contents.valid_bytes += sizeof header + header.payload_bytes;
  }
  if (contents.damaged) {
    HOTROW_ASSIGN_OR_RETURN(contents.record_follows_damage,
                            FindsRecordAfter(*file, contents.valid_bytes, contents.next_record));
  }
  return contents;
}

}  // namespace hotrow::storage
