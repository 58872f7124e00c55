#include "server/checkpoint/piece_files.h"

#include <algorithm>
#include <array>
#include <functional>

#include "common/codec.h"
#include "common/status.h"
#include "common/training_backend.h"

namespace hotrow::checkpoint {
namespace {

constexpr size_t kPieceBlockBytes = 64 * kKiB;  // A block ends with the entry that reaches this.

struct BlockHeader {
  uint32_t entries = 0;
  uint32_t erased = 0;
  uint64_t last_hash = 0;
  uint64_t payload_checksum = 0;
  uint64_t checksum = 0;
};

// It ties the block to its place, so that no other block or file can pass for it.
uint64_t ChecksumOfHeader(const BlockHeader& header, uint64_t file, uint64_t offset,
                          uint32_t row_floats) {
  const std::array<uint64_t, 7> fields = {
      header.entries, header.erased, header.last_hash, header.payload_checksum,
      file,           offset,        row_floats};
  return storage::Checksum(BytesOf(fields));
}

}  // namespace

std::string PieceFileName(uint64_t id) { return fmt::format("{:016x}.rows", id); }

PieceWriter::PieceWriter(storage::Directory directory, uint32_t row_floats)
    : directory_(std::move(directory)), row_floats_(row_floats), written_{RandomTicket()} {}

PieceWriter::~PieceWriter() {
  if (file_ == nullptr || kept_) return;
  file_.reset();
  directory_.Delete(PieceFileName(written_.id)).IgnoreError();
}

absl::Status PieceWriter::Add(uint64_t hash, const void* row) {
  if (row != nullptr) {
    rows_.append(static_cast<const char*>(row), row_floats_ * sizeof(float));
  } else {
    erased_.push_back(hashes_.size());
  }
  hashes_.push_back(hash);
  ++entries_;
  return BlockBytes() < kPieceBlockBytes ? absl::OkStatus() : WriteBlock();
}

absl::StatusOr<std::optional<PieceFile>> PieceWriter::Finish() {
  if (entries_ == 0) return std::nullopt;
  if (!hashes_.empty()) HOTROW_RETURN_IF_ERROR(WriteBlock());
  HOTROW_RETURN_IF_ERROR(Check(file_->Sync({}, nullptr)));
  HOTROW_RETURN_IF_ERROR(Check(file_->Close({}, nullptr)));
  return written_;
}

size_t PieceWriter::BlockBytes() const {
  return hashes_.size() * sizeof(uint64_t) + rows_.size() + erased_.size() * sizeof(uint32_t);
}

absl::Status PieceWriter::WriteBlock() {
  if (file_ == nullptr) {
    rocksdb::FileOptions options;
    options.use_mmap_writes = false;
    HOTROW_RETURN_IF_ERROR(Check(directory_.file_system()->NewWritableFile(
        directory_.PathOf(PieceFileName(written_.id)), options, &file_, nullptr)));
  }
  BlockHeader header = {static_cast<uint32_t>(hashes_.size()),
                        static_cast<uint32_t>(erased_.size()), hashes_.back()};
  block_.assign(sizeof header, '\0');
  AppendArray<uint64_t>(hashes_, block_);
  AppendArray<uint32_t>(erased_, block_);
  block_ += rows_;
  header.payload_checksum = storage::Checksum(std::string_view{block_}.substr(sizeof header));
  header.checksum = ChecksumOfHeader(header, written_.id, written_.bytes, row_floats_);
  block_.replace(0, sizeof header, BytesOf(header));
  written_.bytes += block_.size();
  hashes_.clear();
  erased_.clear();
  rows_.clear();
  return Check(file_->Append(block_, {}, nullptr));
}

absl::Status PieceWriter::Check(const rocksdb::Status& status) const {
  return storage::FromRocks(status, "cannot write the checkpoint");
}

// One file's entries from some hash on.
class PieceReader::File {
 public:
  File(std::string path, PieceFile listed, uint32_t row_floats)
      : path_(std::move(path)), listed_(listed), row_floats_(row_floats) {}

  absl::Status Open(rocksdb::FileSystem& file_system, uint64_t first_hash) {
    if (file_system.FileExists(path_, {}, nullptr).IsNotFound()) {
      return Error(absl::StatusCode::kDataLoss, "{} is missing", Quote(path_));
    }
    uint64_t bytes = 0;
    HOTROW_RETURN_IF_ERROR(Check(file_system.GetFileSize(path_, {}, &bytes, nullptr)));
    if (bytes != listed_.bytes) {
      return Error(absl::StatusCode::kDataLoss, "{} is damaged: it ends at byte {}, and not at {}",
                   Quote(path_), bytes, listed_.bytes);
    }
    HOTROW_RETURN_IF_ERROR(Check(file_system.NewSequentialFile(path_, {}, &file_, nullptr)));
    HOTROW_RETURN_IF_ERROR(ReadBlock(first_hash));
    while (!done() && hash() < first_hash) HOTROW_RETURN_IF_ERROR(Advance());
    return absl::OkStatus();
  }

  bool done() const { return at_ == hashes_.size(); }
  uint64_t hash() const { return hashes_[at_]; }
  // Null for an erasure.
  const float* row() const {
    return is_erased() ? nullptr : rows_.data() + (at_ - erased_before_) * row_floats_;
  }

  absl::Status Advance() {
    if (is_erased()) ++erased_before_;
    return ++at_ < hashes_.size() ? absl::OkStatus() : ReadBlock(0);
  }

 private:
  bool is_erased() const {
    return erased_before_ < erased_.size() && erased_[erased_before_] == at_;
  }

  // The next that reaches `first_hash`.
  absl::Status ReadBlock(uint64_t first_hash) {
    hashes_ = {};
    at_ = erased_before_ = 0;
    while (offset_ < listed_.bytes) {
      BlockHeader header;
      if (listed_.bytes - offset_ < sizeof header) return Damaged("is cut short");
      HOTROW_RETURN_IF_ERROR(Read(reinterpret_cast<char*>(&header), sizeof header));
      if (header.checksum != ChecksumOfHeader(header, listed_.id, offset_, row_floats_)) {
        return Damaged("has a header whose checksum does not match");
      }
      const uint64_t row_bytes = uint64_t{row_floats_} * sizeof(float);
      const uint64_t bytes = uint64_t{header.entries} * sizeof(uint64_t) +
                             uint64_t{header.erased} * sizeof(uint32_t) +
                             (header.entries - header.erased) * row_bytes;
      if (header.entries == 0 || header.erased > header.entries ||
          bytes > kPieceBlockBytes + 2 * sizeof(uint64_t) + row_bytes ||
          bytes > listed_.bytes - offset_ - sizeof header) {
        return Damaged("has an impossible size");
      }
      HOTROW_RETURN_IF_ERROR(header.last_hash < first_hash ? Check(file_->Skip(bytes))
                                                           : ReadPayload(header, bytes));
      offset_ += sizeof header + bytes;
      if (!hashes_.empty()) break;
    }
    return absl::OkStatus();
  }

  absl::Status ReadPayload(const BlockHeader& header, size_t bytes) {
    payload_.resize(bytes / sizeof(uint64_t) + 1);
    const std::string_view payload(reinterpret_cast<const char*>(payload_.data()), bytes);
    HOTROW_RETURN_IF_ERROR(Read(reinterpret_cast<char*>(payload_.data()), bytes));
    if (storage::Checksum(payload) != header.payload_checksum) {
      return Damaged("has a checksum that does not match");
    }
    Decoder fields(payload);
    fields.View(header.entries, hashes_);
    fields.View(header.erased, erased_);
    fields.View(size_t{header.entries - header.erased} * row_floats_, rows_);
    const auto rises = [](auto values) {
      return std::ranges::adjacent_find(values, std::greater_equal()) == values.end();
    };
    const bool follows = !last_hash_ || *last_hash_ < hashes_.front();
    last_hash_ = hashes_.back();
    if (follows && rises(hashes_) && hashes_.back() == header.last_hash && rises(erased_) &&
        (erased_.empty() || erased_.back() < header.entries)) {
      return absl::OkStatus();
    }
    return Damaged("is out of order");
  }

  absl::Status Read(char* to, size_t bytes) {
    rocksdb::Slice got;
    HOTROW_RETURN_IF_ERROR(Check(file_->Read(bytes, {}, &got, to, nullptr)));
    return got.size() == bytes ? absl::OkStatus() : Damaged("is cut short");
  }

  absl::Status Check(const rocksdb::Status& status) const {
    if (status.ok()) return absl::OkStatus();
    return storage::FromRocks(status,
                              fmt::format("cannot read {} at byte {}", Quote(path_), offset_));
  }

  absl::Status Damaged(std::string_view how) const {
    return Error(absl::StatusCode::kDataLoss, "{} is damaged: the block at byte {} {}",
                 Quote(path_), offset_, how);
  }

  const std::string path_;
  const PieceFile listed_;
  const uint32_t row_floats_;
  std::unique_ptr<rocksdb::FSSequentialFile> file_;
  uint64_t offset_ = 0;  // Of the block that is read next.
  std::optional<uint64_t> last_hash_;
  std::vector<uint64_t> payload_;
  std::span<const uint64_t> hashes_;
  std::span<const uint32_t> erased_;
  std::span<const float> rows_;
  size_t at_ = 0;
  size_t erased_before_ = 0;
};

PieceReader::PieceReader(storage::Directory directory, CheckpointPiece piece, uint32_t row_floats)
    : directory_(std::move(directory)), piece_(std::move(piece)), row_floats_(row_floats) {}

PieceReader::~PieceReader() = default;

absl::Status PieceReader::Open() {
  for (const PieceFile& file : piece_.files) {
    files_.push_back(
        std::make_unique<File>(directory_.PathOf(PieceFileName(file.id)), file, row_floats_));
    HOTROW_RETURN_IF_ERROR(files_.back()->Open(*directory_.file_system(), piece_.first_hash));
  }
  return absl::OkStatus();
}

absl::Status PieceReader::Next() {
  bool passes_hash = std::exchange(row_, nullptr) != nullptr;
  if (files_.empty()) HOTROW_RETURN_IF_ERROR(Open());
  for (; row_ == nullptr; passes_hash = true) {
    const File* newest = nullptr;  // Of those at the lowest hash.
    for (const std::unique_ptr<File>& file : files_) {
      if (passes_hash && !file->done() && file->hash() == hash_) {
        HOTROW_RETURN_IF_ERROR(file->Advance());
      }
      if (!file->done() && (newest == nullptr || file->hash() <= newest->hash())) {
        newest = file.get();
      }
    }
    if (newest == nullptr || newest->hash() > piece_.last_hash) break;
    hash_ = newest->hash();
    row_ = newest->row();
  }
  return absl::OkStatus();
}

}  // namespace hotrow::checkpoint
