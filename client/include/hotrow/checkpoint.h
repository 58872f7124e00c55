#ifndef HOTROW_CHECKPOINT_H_
#define HOTROW_CHECKPOINT_H_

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

struct CheckpointTable {
  std::string name;
  TableSpec spec;
  uint64_t rows = 0;
};

struct CheckpointInfo {
  std::string name;
  std::chrono::system_clock::time_point created;
  std::vector<CheckpointTable> tables;  // Sorted by name.
  std::map<std::string, std::string> metadata;
  uint64_t bytes = 0;          // Of all its files.
  uint64_t written_bytes = 0;  // Of those that it did not take over from an earlier checkpoint.
  // Only in a list: why its manifest cannot be read. All else but the name is then empty.
  std::string problem;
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

  // Afterwards, of the checkpoints of the same tables, or of the whole store if this is one, whose
  // names begin with `keep_prefix`, all but the newest `keep` are deleted. 0: none is.
  uint32_t keep = 0;
  std::string keep_prefix;

  OnCheckpointProgress progress;
  std::optional<Seconds> timeout;  // For each step, not for the whole. Unset: the store's.
};

struct RestoreOptions {
  std::vector<std::string> tables;  // As the checkpoint names them. Empty: all that it has.
  std::string prefix;               // For the names that they are restored under.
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
