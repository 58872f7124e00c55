#ifndef HOTROW_CLIENT_CHECKPOINT_LOAD_H_
#define HOTROW_CLIENT_CHECKPOINT_LOAD_H_

#include <span>
#include <string>
#include <string_view>

#include "client/session.h"
#include "hotrow/checkpoint.h"

namespace hotrow::internal {

// For a trainer's restore.
struct RestoringJob {
  std::string name;  // Leases under it are those of earlier attempts, and are broken.
  // The restore is refused if it would leave one of them with a spec that the trainer cannot use.
  std::span<const TableInfo> tables;
};

// Do Store::Restore and Store::VerifyCheckpoint.
absl::StatusOr<CheckpointInfo> RestoreCheckpoint(Session& session, std::string_view name,
                                                 const RestoreOptions& options,
                                                 const RestoringJob& job = {});
absl::StatusOr<CheckpointInfo> CheckCheckpoint(Session& session, std::string_view name,
                                               const VerifyCheckpointOptions& options);

// Does Store::MatchesCheckpoint.
absl::StatusOr<bool> CompareWithCheckpoint(Session& session, std::string_view name,
                                           const VerifyCheckpointOptions& options);

// Fails unless a trainer that was made for `table` can go on with one of this spec.
absl::Status CheckTrainsAlike(const TableInfo& table, const TableSpec& spec);

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CHECKPOINT_LOAD_H_
