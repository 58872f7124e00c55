#ifndef HOTROW_COMMON_CHECKPOINT_BACKEND_H_
#define HOTROW_COMMON_CHECKPOINT_BACKEND_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/catalog.h"
#include "common/deadline.h"
#include "hotrow/size.h"
#include "hotrow/table_spec.h"

// The steps of which a client makes checkpoints and restores. The servers read and write all files,
// and remember nothing between steps. docs/disk-format.md describes the files.

namespace hotrow {

inline constexpr size_t kMaxPieceFiles = 16;
inline constexpr size_t kNewPieceBytes =
    16 * kMiB;  // Of keys and rows. A piece may grow to twice that.
inline constexpr size_t kManifestPageBytes = kMiB;

struct PieceFile {
  uint64_t id = 0;
  uint64_t bytes = 0;

  bool operator==(const PieceFile&) const = default;
};

// A table's rows in a range of hashes. Each file overrides those before it, and whatever they hold
// outside the range does not count.
struct CheckpointPiece {
  uint64_t first_hash = 0;
  uint64_t last_hash = 0;
  uint64_t rows = 0;
  std::vector<PieceFile> files;
  // Unless 0, each row in the files ends with its write time, and its age is counted up to this
  // moment, in ms since 1970.
  uint64_t clock_ms = 0;
};

// What one server has for checkpoints.
struct CheckpointSite {
  std::string node;  // Empty unless it is in a cluster.
  std::string path;
  uint64_t directory_id = 0;  // Drawn by the first checkpoint in the directory.
  bool sees_draft = false;
  uint32_t shards = 0;
  uint32_t shards_held = 0;
  uint64_t free_bytes = 0;  // On the disk of its rows.
  uint64_t clock_ms = 0;    // Since 1970. 0 from a release that knows only format 1 of checkpoints.
  uint64_t cluster_id = 0;  // It does not leave the server.
};

// Stands for the token of a client with the write role. The server sets it, whatever is sent.
enum class CheckpointCaller : uint64_t { kAdmin = 0 };

struct ListedCheckpoint {
  std::string name;
  // Whether this store made it under this name, and for this caller unless that is an admin.
  bool is_own = false;
};

// A checkpoint is written as a draft, which has a random number, and gets its name last.
struct CheckpointChange {
  // The numbers are part of the protocol.
  enum class Kind : uint8_t {
    kBegin = 0,      // Fails with AlreadyExists if `name` is taken, as does kFinish.
    kWritePage = 1,  // Of the manifest, other than the first.
    kFinish = 2,     // `bytes` are the manifest's first page.
    kDiscard = 3,
    kDelete = 4,  // The checkpoint `name`, if there is one.
  };

  Kind kind = Kind::kBegin;
  uint64_t draft = 0;
  std::string name;
  uint32_t page = 0;
  std::string bytes;
  bool only_own = false;  // Whether kDelete fails with PermissionDenied on any other.
  CheckpointCaller caller = CheckpointCaller::kAdmin;
};

struct SaveStep {
  uint64_t draft = 0;
  TableInfo table;
  // The range to save, which on a cluster is within a shard, and the files that the checkpoint
  // `earlier` has for it, if any.
  CheckpointPiece piece;
  std::string earlier;
};

struct SavedPiece {
  CheckpointPiece piece;  // It may end before the range does.
  uint64_t written_bytes = 0;
};

struct LoadStep {
  std::string checkpoint;
  CheckpointPiece piece;  // Its range is as in a SaveStep.
  uint32_t row_floats = 0;
  TableInfo table;  // A staged one. With generation 0 the rows are only checked.
};

struct LoadedRows {
  uint64_t rows = 0;
  uint64_t last_hash = 0;  // Up to which it came.
};

struct ComparedRows {
  LoadedRows equal;
  bool differs = false;  // Then `equal` means nothing.
};

// Thread-safe. Every call is safe to repeat.
class CheckpointBackend {
 public:
  virtual ~CheckpointBackend() = default;

  // Of the server, or of every node that holds shards. `draft` may be 0.
  virtual absl::StatusOr<std::vector<CheckpointSite>> SurveySites(uint64_t draft,
                                                                  Deadline deadline) = 0;
  // The first few thousand whose names are after `after`, sorted.
  virtual absl::StatusOr<std::vector<ListedCheckpoint>> ListCheckpoints(std::string_view after,
                                                                        CheckpointCaller caller,
                                                                        Deadline deadline) = 0;
  virtual absl::StatusOr<std::string> ReadManifestPage(std::string_view name, uint32_t page,
                                                       Deadline deadline) = 0;
  virtual absl::Status ChangeCheckpoint(const CheckpointChange& change, Deadline deadline) = 0;
  virtual absl::StatusOr<SavedPiece> SavePiece(const SaveStep& step, Deadline deadline) = 0;
  virtual absl::StatusOr<LoadedRows> LoadPiece(const LoadStep& step, Deadline deadline) = 0;
  // With the rows of `step.table`, which is one in use.
  virtual absl::StatusOr<ComparedRows> ComparePiece(const LoadStep& step, Deadline deadline) = 0;
};

inline absl::Status ValidateCheckpointName(std::string_view name) {
  return ValidateCatalogName("a checkpoint", name);
}

}  // namespace hotrow

#endif  // HOTROW_COMMON_CHECKPOINT_BACKEND_H_
