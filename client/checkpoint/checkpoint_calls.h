#ifndef HOTROW_CLIENT_CHECKPOINT_CHECKPOINT_CALLS_H_
#define HOTROW_CLIENT_CHECKPOINT_CHECKPOINT_CALLS_H_

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/checkpoint/manifest.h"
#include "client/session.h"
#include "common/status_macros.h"

namespace hotrow::internal {

// The servers that hold a store's rows, all of which see one checkpoint directory.
struct Sites {
  bool clustered() const { return !all.front().node.empty(); }
  // How many steps to keep under way.
  size_t width() const { return std::min<size_t>(2 * all.size(), 64); }
  // The earliest of theirs, in ms since 1970. 0 if one of them knows only format 1.
  uint64_t clock_ms() const {
    return std::ranges::min(all, {}, &CheckpointSite::clock_ms).clock_ms;
  }
  // Cuts a piece where the shards of a cluster end. Its count of rows becomes a guess.
  std::vector<CheckpointPiece> Cut(const CheckpointPiece& piece) const;

  std::vector<CheckpointSite> all;  // Never empty.
};

// Cuts a piece where each of that many equal ranges of all hashes ends.
std::vector<CheckpointPiece> CutAtRanges(const CheckpointPiece& piece, uint32_t ranges);

// Calls about checkpoints, each with a time-out of its own. Thread-safe.
class CheckpointCalls {
 public:
  CheckpointCalls(Session& session, std::optional<Seconds> timeout)
      : session_(session), timeout_(timeout) {}

  template <typename Result, typename... Parameters, typename... Arguments>
  Result Ask(Result (CheckpointBackend::*method)(Parameters...),
             const Arguments&... arguments) const {
    HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_.Begin(timeout_));
    return (call.backend().checkpoints()->*method)(arguments..., call.deadline());
  }

  absl::StatusOr<std::vector<TableInfo>> ListTables() const;
  absl::StatusOr<std::vector<ModelRecord>> ListModels() const;

  absl::StatusOr<LoadedRows> Load(const LoadStep& step) const;

  // Fails unless all nodes have the same directory, and see `draft` there if that is not 0.
  absl::StatusOr<Sites> Survey(uint64_t draft = 0) const;

  absl::StatusOr<Manifest> ReadManifest(std::string_view name) const;
  // One that cannot be read comes with its problem. `is_own` is as in a ListedCheckpoint.
  absl::Status ForEachManifest(absl::FunctionRef<void(Manifest, bool is_own)> visit) const;
  absl::Status Delete(std::string_view name, bool only_own) const;

 private:
  Session& session_;
  const std::optional<Seconds> timeout_;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CHECKPOINT_CHECKPOINT_CALLS_H_
