#ifndef HOTROW_CLIENT_MODEL_MODEL_FOLLOWER_H_
#define HOTROW_CLIENT_MODEL_MODEL_FOLLOWER_H_

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "client/session.h"
#include "common/catalog.h"
#include "common/mutex.h"
#include "hotrow/model.h"

namespace hotrow::internal {

// Does the work of a ModelCache. Each version has a worker cache of its own, so no lookup can mix
// two, and at most two of them exist: the current version's, and a spare. The spare is the next
// version's, or else the last one's, which a rollback thus finds warm.
//
// Thread-safe. Only its thread makes and destroys caches, and never under the lock.
class ModelFollower {
 public:
  static absl::StatusOr<std::shared_ptr<ModelFollower>> Create(std::shared_ptr<Session> session,
                                                               std::string_view name,
                                                               ModelCacheOptions options);
  ~ModelFollower();

  absl::StatusOr<ServedModel> Current();
  absl::StatusOr<ModelVersion> AwaitNext(std::optional<Seconds> timeout);
  absl::StatusOr<ServedModel> Switch(const ModelVersion& next);
  absl::StatusOr<ModelCacheStatus> GetStatus();

 private:
  using TablesByRole = std::map<std::string, TableInfo>;

  ModelFollower(std::shared_ptr<Session> session, std::string_view name, ModelCacheOptions options)
      : session_(std::move(session)), name_(name), options_(std::move(options)) {}

  absl::Status CheckProcess() const;
  // A version that was restored after the loss of its store has other tables than it had before.
  bool IsLive(const ServedModel& served) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool HasNext() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<TablesByRole> TablesOf(const ModelRecord::Version& version,
                                        std::optional<Seconds> timeout) const;
  absl::StatusOr<ServedModel> Open(const ModelRecord::Version& version,
                                   std::optional<Seconds> timeout) const;

  void Follow();
  // Asks the store for the live version.
  absl::Status Poll();
  // Brings the spare to the live version, unless that is the current one.
  absl::Status Prepare();
  absl::Status FreeSpare();
  absl::Status WarmSpare();

  const std::shared_ptr<Session> session_;
  const std::string name_;
  ModelCacheOptions options_;  // For one version. Fixed once the thread runs.
  const uint64_t fork_depth_ = ForkDepth();

  // The thread's own.
  ModelRecord record_;
  Deadline next_poll_ = Deadline::After({});

  Mutex mutex_;
  CondVar changed_;
  std::optional<ServedModel> current_ ABSL_GUARDED_BY(mutex_);
  std::optional<ServedModel> spare_ ABSL_GUARDED_BY(mutex_);
  bool spare_is_warm_ ABSL_GUARDED_BY(mutex_) = false;
  ModelVersion live_ ABSL_GUARDED_BY(mutex_);
  TablesByRole live_tables_ ABSL_GUARDED_BY(mutex_);
  std::string problem_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_MODEL_MODEL_FOLLOWER_H_
