#ifndef HOTROW_SERVER_CHECKPOINT_CHECKPOINT_SERVICE_H_
#define HOTROW_SERVER_CHECKPOINT_CHECKPOINT_SERVICE_H_

#include <functional>

#include "common/checkpoint_backend.h"
#include "server/checkpoint/checkpoint_directory.h"
#include "server/engine/engine.h"

namespace hotrow::checkpoint {

// One server's part in checkpoints. It reads and writes rows as a client would, so on a cluster a
// step fails unless this node leads the shard, and what it restores is replicated. Thread-safe.
class CheckpointService final : public CheckpointBackend {
 public:
  // `served` is `local`, or the node around it, which then adds what it knows to a site. The
  // references must outlive this.
  CheckpointService(engine::Engine& served, engine::LocalEngine& local,
                    std::function<absl::Status(CheckpointSite&)> describe_node = {});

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

  // Does a little of the tidying that is due. For one thread at a time.
  void Tidy();
  // For when nobody can be working on a draft.
  void RemoveAllDrafts();

 private:
  // Tells this store from all others. A lone one has 0 until it is asked to `create` one.
  absl::StatusOr<uint64_t> StoreId(bool create);
  absl::Status WriteStaged(const WritePart& part, Deadline deadline);

  engine::Engine& served_;
  engine::LocalEngine& local_;
  const std::function<absl::Status(CheckpointSite&)> describe_node_;
  CheckpointDirectory directory_;
  Mutex setup_mutex_;  // For making the store's id and the default directory.
  Deadline next_tidy_ = Deadline::After({});
};

}  // namespace hotrow::checkpoint

#endif  // HOTROW_SERVER_CHECKPOINT_CHECKPOINT_SERVICE_H_
