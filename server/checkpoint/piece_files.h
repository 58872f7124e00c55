#ifndef HOTROW_SERVER_CHECKPOINT_PIECE_FILES_H_
#define HOTROW_SERVER_CHECKPOINT_PIECE_FILES_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/checkpoint_backend.h"
#include "server/storage/directory.h"

// The files that hold a checkpoint's rows, in order of hash and in blocks with checksums.

namespace hotrow::checkpoint {

std::string PieceFileName(uint64_t id);

// Of each row in the piece's files.
inline uint32_t SavedFloats(const CheckpointPiece& piece, uint32_t full_row_floats) {
  return full_row_floats + (piece.clock_ms != 0 ? 1 : 0);
}

// Writes a new file, which it removes again unless it is kept. Not thread-safe.
class PieceWriter {
 public:
  PieceWriter(storage::Directory directory, uint32_t row_floats);
  ~PieceWriter();

  // In rising order. A null `row` erases the one in an earlier file.
  absl::Status Add(uint64_t hash, const void* row);
  uint64_t entries() const { return entries_; }
  uint64_t bytes() const { return written_.bytes + BlockBytes(); }

  // Syncs the file, though not its name. There is none if nothing was added.
  absl::StatusOr<std::optional<PieceFile>> Finish();
  void Keep() { kept_ = true; }

 private:
  size_t BlockBytes() const;
  absl::Status WriteBlock();
  absl::Status Check(const rocksdb::Status& status) const;

  const storage::Directory directory_;
  const uint32_t row_floats_;
  PieceFile written_;
  std::unique_ptr<rocksdb::FSWritableFile> file_;
  bool kept_ = false;
  uint64_t entries_ = 0;
  std::vector<uint64_t> hashes_;
  std::string rows_;
  std::vector<uint32_t> erased_;
  std::string block_;
};

// Goes through the rows of a piece. Damage gives DataLoss, with the file and the place in it. Not
// thread-safe.
class PieceReader {
 public:
  PieceReader(storage::Directory directory, CheckpointPiece piece, uint32_t row_floats);
  ~PieceReader();

  // The first call moves to the first row.
  absl::Status Next();

  bool done() const { return row_ == nullptr; }
  uint64_t hash() const { return hash_; }
  const void* row() const { return row_; }

 private:
  class File;

  absl::Status Open();

  const storage::Directory directory_;
  const CheckpointPiece piece_;
  const uint32_t row_floats_;
  std::vector<std::unique_ptr<File>> files_;
  uint64_t hash_ = 0;
  const void* row_ = nullptr;
};

}  // namespace hotrow::checkpoint

#endif  // HOTROW_SERVER_CHECKPOINT_PIECE_FILES_H_
