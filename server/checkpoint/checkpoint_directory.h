#ifndef HOTROW_SERVER_CHECKPOINT_CHECKPOINT_DIRECTORY_H_
#define HOTROW_SERVER_CHECKPOINT_CHECKPOINT_DIRECTORY_H_

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "common/checkpoint_backend.h"
#include "common/mutex.h"
#include "server/storage/directory.h"

namespace hotrow::checkpoint {

// A directory of checkpoints, which other processes and machines may be using too. Each checkpoint
// is a folder that appears and disappears by one rename, and shares files with others by hard
// links, so nothing needs a lock. It touches no file that it has not named itself. Thread-safe.
class CheckpointDirectory {
 public:
  // A draft to which nothing has been added for this long has been abandoned.
  static constexpr std::chrono::seconds kDraftLifetime = std::chrono::minutes(5);

  explicit CheckpointDirectory(storage::Directory root) : root_(std::move(root)) {}

  const std::string& path() const { return root_.path(); }
  absl::StatusOr<uint64_t> ReadId() const;

  // These two fail if there is none.
  absl::StatusOr<storage::Directory> FindDraft(uint64_t draft) const;
  absl::StatusOr<storage::Directory> FindCheckpoint(std::string_view name) const;

  // Whether the store with this id made it under this name, and for this caller unless that is an
  // admin. If that cannot be read, it is nobody's.
  bool IsOwn(std::string_view name, uint64_t store_id, CheckpointCaller caller) const;

  // As those of CheckpointBackend.
  absl::StatusOr<std::vector<std::string>> List(std::string_view after) const;
  absl::StatusOr<std::string> ReadManifestPage(std::string_view name, uint32_t page) const;
  absl::Status Change(const CheckpointChange& change, uint64_t store_id, Deadline deadline);

  // Removes the drafts that were last added to before that second since 1970, and what is left of
  // deleted checkpoints. Returns false if the deadline came first.
  bool Tidy(uint64_t drafts_before_s, Deadline deadline) const;

 private:
  absl::StatusOr<std::vector<std::string>> Entries() const;
  absl::Status CheckNameIsFree(std::string_view name) const;
  absl::Status Begin(const CheckpointChange& change);
  absl::Status WritePage(uint64_t draft, uint32_t page, std::string_view bytes) const;
  absl::Status WriteOwner(const CheckpointChange& change, uint64_t store_id) const;
  absl::Status Finish(const CheckpointChange& change, uint64_t store_id) const;
  absl::Status Remove(const std::string& entry, Deadline deadline) const;
  void EmptyTrash(const std::string& entry, Deadline deadline) const;

  const storage::Directory root_;
  Mutex id_mutex_;
};

}  // namespace hotrow::checkpoint

#endif  // HOTROW_SERVER_CHECKPOINT_CHECKPOINT_DIRECTORY_H_
