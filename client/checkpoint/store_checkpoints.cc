// Store's calls for checkpoints.

#include <algorithm>

#include "client/checkpoint/checkpoint_calls.h"
#include "client/checkpoint/load.h"
#include "client/checkpoint/save.h"
#include "hotrow/store.h"

namespace hotrow {

absl::StatusOr<CheckpointInfo> Store::Checkpoint(std::string_view name,
                                                 const CheckpointOptions& options) const {
  return internal::SaveCheckpoint(*session_, name, options);
}

absl::StatusOr<CheckpointInfo> Store::Restore(std::string_view name,
                                              const RestoreOptions& options) const {
  return internal::RestoreCheckpoint(*session_, name, options);
}

absl::StatusOr<CheckpointInfo> Store::VerifyCheckpoint(
    std::string_view name, const VerifyCheckpointOptions& options) const {
  return internal::CheckCheckpoint(*session_, name, options);
}

absl::StatusOr<bool> Store::MatchesCheckpoint(std::string_view name,
                                              const VerifyCheckpointOptions& options) const {
  return internal::CompareWithCheckpoint(*session_, name, options);
}

absl::StatusOr<CheckpointInfo> Store::GetCheckpoint(std::string_view name,
                                                    const CallOptions& options) const {
  const internal::CheckpointCalls calls(*session_, options.timeout);
  HOTROW_RETURN_IF_ERROR(calls.Survey().status());
  HOTROW_ASSIGN_OR_RETURN(internal::Manifest manifest, calls.ReadManifest(name));
  return std::move(manifest.info);
}

absl::StatusOr<std::vector<CheckpointInfo>> Store::ListCheckpoints(
    const CallOptions& options) const {
  const internal::CheckpointCalls calls(*session_, options.timeout);
  HOTROW_RETURN_IF_ERROR(calls.Survey().status());
  std::vector<CheckpointInfo> infos;
  HOTROW_RETURN_IF_ERROR(calls.ForEachManifest([&](internal::Manifest manifest, bool /*is_own*/) {
    infos.push_back(std::move(manifest.info));
  }));
  std::ranges::stable_sort(infos, {}, &CheckpointInfo::created);
  return infos;
}

absl::Status Store::DeleteCheckpoint(std::string_view name, const CallOptions& options) const {
  const internal::CheckpointCalls calls(*session_, options.timeout);
  HOTROW_RETURN_IF_ERROR(ValidateCheckpointName(name));
  HOTROW_RETURN_IF_ERROR(calls.Survey().status());
  // One that is damaged can be deleted too.
  absl::Status found = calls.Ask(&CheckpointBackend::ReadManifestPage, name, 0U).status();
  if (absl::IsNotFound(found) || absl::IsDeadlineExceeded(found)) return found;
  return calls.Delete(name, /*only_own=*/false);
}

}  // namespace hotrow
