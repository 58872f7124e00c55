#include "client/checkpoint/checkpoint_calls.h"

#include <algorithm>

#include "client/outlast_merges.h"
#include "common/key_hash.h"
#include "common/status.h"

namespace hotrow::internal {

std::vector<CheckpointPiece> CutAtRanges(const CheckpointPiece& piece, uint32_t ranges) {
  const uint32_t first = ShardOfHash(piece.first_hash, ranges);
  const uint32_t last = ShardOfHash(piece.last_hash, ranges);
  std::vector<CheckpointPiece> parts(last - first + 1, piece);
  for (uint32_t range = first; range <= last; ++range) {
    CheckpointPiece& part = parts[range - first];
    if (range != first) part.first_hash = FirstHashOfShard(range, ranges);
    if (range != last) part.last_hash = FirstHashOfShard(range + 1, ranges) - 1;
    part.rows /= parts.size();
  }
  return parts;
}

std::vector<CheckpointPiece> Sites::Cut(const CheckpointPiece& piece) const {
  return CutAtRanges(piece, clustered() ? all.front().shards : 1);
}

absl::StatusOr<std::vector<TableInfo>> CheckpointCalls::ListTables() const {
  HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_.Begin(timeout_));
  return call.backend().ListTables(call.deadline());
}

absl::StatusOr<std::vector<ModelRecord>> CheckpointCalls::ListModels() const {
  HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_.Begin(timeout_));
  return call.backend().catalog()->ListModels("", /*latest=*/true, call.deadline());
}

absl::StatusOr<LoadedRows> CheckpointCalls::Load(const LoadStep& step) const {
  absl::StatusOr<LoadedRows> loaded;
  const auto ask = [&] { return (loaded = Ask(&CheckpointBackend::LoadPiece, step)).status(); };
  HOTROW_RETURN_IF_ERROR(OutlastMerges(session_, timeout_, ask));
  return loaded;
}

absl::StatusOr<Sites> CheckpointCalls::Survey(uint64_t draft) const {
  HOTROW_ASSIGN_OR_RETURN(std::vector<CheckpointSite> sites,
                          Ask(&CheckpointBackend::SurveySites, draft));
  if (sites.empty()) return absl::UnavailableError("no node holds shards");
  const auto view = [&](const CheckpointSite& site) {
    return draft != 0 ? uint64_t{site.sees_draft} : site.directory_id;
  };
  for (const CheckpointSite& site : sites) {
    if (view(site) == view(sites.front())) continue;
    return Error(absl::StatusCode::kFailedPrecondition,
                 "the nodes do not see the same checkpoint directory: {} on node {} is not {} on "
                 "node {}; start all with a --checkpoint-dir on a file system that they share",
                 Quote(sites.front().path), Quote(sites.front().node), Quote(site.path),
                 Quote(site.node));
  }
  return Sites{std::move(sites)};
}

absl::StatusOr<Manifest> CheckpointCalls::ReadManifest(std::string_view name) const {
  HOTROW_RETURN_IF_ERROR(ValidateCheckpointName(name));
  return DecodeManifest(
      name, [&](uint32_t page) { return Ask(&CheckpointBackend::ReadManifestPage, name, page); });
}

absl::Status CheckpointCalls::ForEachManifest(
    absl::FunctionRef<void(Manifest, bool is_own)> visit) const {
  for (std::string after;;) {
    HOTROW_ASSIGN_OR_RETURN(
        const std::vector<ListedCheckpoint> listed,
        Ask(&CheckpointBackend::ListCheckpoints, after, CheckpointCaller::kAdmin));
    if (listed.empty()) return absl::OkStatus();
    if (listed.back().name <= after) {
      return absl::InternalError("malformed reply: the list of checkpoints does not advance");
    }
    after = listed.back().name;
    for (const auto& [name, is_own] : listed) {
      absl::StatusOr<Manifest> manifest = ReadManifest(name);
      if (absl::IsDeadlineExceeded(manifest.status())) return manifest.status();
      if (manifest.ok()) {
        visit(*std::move(manifest), is_own);
      } else if (!absl::IsNotFound(manifest.status())) {
        visit({{.name = name, .problem = std::string(Message(manifest.status()))}}, is_own);
      }
    }
  }
}

absl::Status CheckpointCalls::Delete(std::string_view name, bool only_own) const {
  return Ask(&CheckpointBackend::ChangeCheckpoint,
             CheckpointChange{.kind = CheckpointChange::Kind::kDelete,
                              .name = std::string(name),
                              .only_own = only_own});
}

}  // namespace hotrow::internal
