#ifndef HOTROW_CLIENT_REMOTE_REMOTE_CHECKPOINTS_H_
#define HOTROW_CLIENT_REMOTE_REMOTE_CHECKPOINTS_H_

#include "client/remote/caller.h"
#include "common/checkpoint_backend.h"

namespace hotrow::internal {

// The checkpoints of a server or a cluster. Thread-safe.
class RemoteCheckpoints final : public CheckpointBackend {
 public:
  explicit RemoteCheckpoints(Caller& caller) : caller_(caller) {}

  absl::StatusOr<std::vector<CheckpointSite>> SurveySites(uint64_t draft,
                                                          Deadline deadline) override;
  absl::StatusOr<std::vector<ListedCheckpoint>> ListCheckpoints(std::string_view after,
                                                                CheckpointCaller caller,
                                                                Deadline deadline) override;
  absl::StatusOr<std::string> ReadManifestPage(std::string_view name, uint32_t page,
                                               Deadline deadline) override;
  absl::Status ChangeCheckpoint(const CheckpointChange& change, Deadline deadline) override;
  absl::StatusOr<SavedPiece> SavePiece(const SaveStep& step, Deadline deadline) override;
  absl::StatusOr<LoadedRows> LoadPiece(const LoadStep& step, Deadline deadline) override;
  absl::StatusOr<ComparedRows> ComparePiece(const LoadStep& step, Deadline deadline) override;

 private:
  // Calls that are for no shard go by hash 0, since a node that holds none is not surveyed.
  absl::Status CallLeaderOf(uint64_t hash, SendRequest send, ReceiveReply receive,
                            Deadline deadline);

  Caller& caller_;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_REMOTE_REMOTE_CHECKPOINTS_H_
