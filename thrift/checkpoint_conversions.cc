#include "thrift/checkpoint_conversions.h"

namespace hotrow::wire {

CheckpointPiece ToWire(const hotrow::CheckpointPiece& piece) {
  CheckpointPiece result;
  result.first_hash = static_cast<int64_t>(piece.first_hash);
  result.last_hash = static_cast<int64_t>(piece.last_hash);
  result.rows = static_cast<int64_t>(piece.rows);
  if (!piece.files.empty()) Pack<PieceFile>(piece.files, result.files);
  result.clock_ms = static_cast<int64_t>(piece.clock_ms);
  return result;
}

absl::StatusOr<hotrow::CheckpointPiece> FromWire(const CheckpointPiece& piece) {
  HOTROW_ASSIGN_OR_RETURN(const auto files, Unpack<PieceFile>(piece.files, "files"));
  hotrow::CheckpointPiece result = {static_cast<uint64_t>(piece.first_hash),
                                    static_cast<uint64_t>(piece.last_hash),
                                    static_cast<uint64_t>(piece.rows),
                                    {files.begin(), files.end()},
                                    static_cast<uint64_t>(piece.clock_ms)};
  if (result.first_hash <= result.last_hash && files.size() <= kMaxPieceFiles) return result;
  return Invalid("malformed message: it is not a piece of a checkpoint");
}

CheckpointSite ToWire(const hotrow::CheckpointSite& site) {
  CheckpointSite result;
  result.node = site.node;
  result.path = site.path;
  result.directory_id = static_cast<int64_t>(site.directory_id);
  result.sees_draft = site.sees_draft;
  result.shards = static_cast<int32_t>(site.shards);
  result.shards_held = static_cast<int32_t>(site.shards_held);
  result.free_bytes = static_cast<int64_t>(site.free_bytes);
  result.clock_ms = static_cast<int64_t>(site.clock_ms);
  return result;
}

absl::StatusOr<hotrow::CheckpointSite> FromWire(const CheckpointSite& site) {
  constexpr int32_t kMostShards = 65536;
  if (site.shards < 1 || site.shards > kMostShards || site.shards_held < 0 ||
      site.shards_held > site.shards) {
    return absl::InternalError("malformed reply: its numbers of shards are impossible");
  }
  return hotrow::CheckpointSite{site.node,
                                site.path,
                                static_cast<uint64_t>(site.directory_id),
                                site.sees_draft,
                                static_cast<uint32_t>(site.shards),
                                static_cast<uint32_t>(site.shards_held),
                                static_cast<uint64_t>(site.free_bytes),
                                static_cast<uint64_t>(site.clock_ms)};
}

CheckpointChange ToWire(const hotrow::CheckpointChange& change) {
  CheckpointChange result;
  result.kind = static_cast<int8_t>(change.kind);
  result.draft = static_cast<int64_t>(change.draft);
  result.name = change.name;
  result.page = static_cast<int32_t>(change.page);
  result.bytes = change.bytes;
  result.only_own = change.only_own;
  return result;
}

hotrow::CheckpointChange FromWire(const CheckpointChange& change) {
  return {static_cast<hotrow::CheckpointChange::Kind>(change.kind),
          static_cast<uint64_t>(change.draft),
          change.name,
          static_cast<uint32_t>(change.page),
          change.bytes,
          change.only_own};
}

}  // namespace hotrow::wire
