#ifndef HOTROW_CHECKPOINT_H_
#define HOTROW_CHECKPOINT_H_

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "hotrow/call_options.h"
#include "hotrow/size.h"
#include "hotrow/table_spec.h"

// What Store's and Trainer's calls for checkpoints take and give. docs/checkpoints.md shows how
// they are used.

namespace hotrow {

inline constexpr size_t kMaxCheckpointMetadataBytes = kMiB;

// A checkpoint with this key in its metadata is one that a saved model may name. `keep` counts it
// only if there is a `keep_prefix`.
inline constexpr char kSnapshotMark[] = "hotrow.snapshot";

struct CheckpointTable {
  std::string name;
  TableSpec spec;
  uint64_t rows = 0;
  // A job that was training the table or had died doing so, and so may have left rows of different
  // steps. Otherwise empty. After a restore, the table is again that unfinished job's.
  std::string unfinished_job;
};

struct CheckpointInfo {
  // Whether no table has an unfinished job.
  bool exact() const {
    return std::all_of(tables.begin(), tables.end(),
                       [](const CheckpointTable& table) { return table.unfinished_job.empty(); });
  }

  std::string name;
  std::chrono::system_clock::time_point created;
  std::vector<CheckpointTable> tables;  // Sorted by name.
  std::map<std::string, std::string> metadata;
  uint64_t bytes = 0;          // Of all its files.
  uint64_t written_bytes = 0;  // Of those that it did not take over from an earlier checkpoint.
  // Only in a list: why its manifest cannot be read. All else but the name is then empty.
  std::string problem;
  // Sorted. From a restore, only those that it has brought back.
  std::vector<std::string> models;
  // Only from the call that made it: the checkpoints that `keep` has deleted, the oldest first.
  std::vector<std::string> deleted;
};

struct CheckpointProgress {
  double fraction = 0;  // From 0 to 1.
  uint64_t rows = 0;
};

// Called on the caller's thread, at least ten times a second while rows are read and once after the
// last. An error ends the call, with nothing changed, and becomes its result.
using OnCheckpointProgress = std::function<absl::Status(const CheckpointProgress&)>;

struct CheckpointOptions {
  std::vector<std::string> tables;              // Empty: all.
  std::map<std::string, std::string> metadata;  // Any bytes.

  // Afterwards, of this store's own checkpoints of the same tables, or of the whole store if this
  // is one, whose names begin with `keep_prefix`, all but the newest `keep` are deleted. One that
  // is not exact never displaces one that is. 0: none is deleted.
  uint32_t keep = 0;
  std::string keep_prefix;

  OnCheckpointProgress progress;
  std::optional<Seconds> timeout;  // For each step, not for the whole. Unset: the store's.

  // Running jobs that have flushed, and that the caller keeps from stepping until this returns.
  // Their tables count as exact.
  std::vector<std::string> paused_jobs;
};

struct RestoreOptions {
  // As the checkpoint names them. Empty: all that it has, and its models that the store lacks.
  std::vector<std::string> tables;
  // For the names that they are restored under. Such copies have no ttl, unless a trainer makes
  // them, and bring no models.
  std::string prefix;
  // Whether to replace a table that a model uses, or that a job has leased. That job then fails.
  bool force = false;

  OnCheckpointProgress progress;
  std::optional<Seconds> timeout;  // For each step. Unset: the store's.
};

struct VerifyCheckpointOptions {
  std::vector<std::string> tables;  // Empty: all that it has.
  OnCheckpointProgress progress;
  std::optional<Seconds> timeout;  // For each step. Unset: the store's.
};

}  // namespace hotrow

#endif  // HOTROW_CHECKPOINT_H_
