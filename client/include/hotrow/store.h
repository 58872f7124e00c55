#ifndef HOTROW_STORE_H_
#define HOTROW_STORE_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "hotrow/cache.h"
#include "hotrow/call_options.h"
#include "hotrow/checkpoint.h"
#include "hotrow/cluster.h"
#include "hotrow/durability.h"
#include "hotrow/lease.h"
#include "hotrow/model.h"
#include "hotrow/size.h"
#include "hotrow/store_status.h"
#include "hotrow/table.h"
#include "hotrow/table_loader.h"
#include "hotrow/table_spec.h"
#include "hotrow/trainer.h"
#include "hotrow/transfer.h"

namespace hotrow {

namespace internal {
class StorePeer;
}  // namespace internal

// This library's release, such as "0.1.0".
std::string_view Version();

// 1 GiB, or half of the memory of this process's container (its cgroup) if that is less.
uint64_t DefaultMemoryBudget();

struct StoreOptions {
  // For every call that sets no time-out of its own.
  Seconds timeout{30.0};

  // For a server. Whether Open keeps trying until the time-out when nothing listens at the target.
  // Calls on an open store always do.
  bool wait_for_server = false;

  // For a directory; a server has its own settings.
  uint64_t memory_bytes = DefaultMemoryBudget();  // At least 1 MiB, and within the container.
  Durability durability = Durability::kLog;
  uint32_t threads = 0;              // That one call may use. 0: one per core.
  std::string checkpoint_directory;  // Empty: "checkpoints" in the store's directory.

  // For a server. Unset: HOTROW_TOKEN or HOTROW_TOKEN_FILE, and HOTROW_CA_FILE. Empty: none.
  std::optional<std::string> token;
  std::optional<std::string> token_file;  // Read again for each new connection.
  std::optional<std::string> ca_file;     // Turns TLS on, and names the authorities to trust.

  // For a directory whose log has lost acknowledged writes: open it all the same, without them.
  bool accept_loss = false;
};

// Chooses write leases by one of the two.
struct LeaseChoice {
  std::string table;
  std::string job;
};

// A set of embedding tables, in a directory, on a server or on a cluster.
//
// A cheap handle: copies, and the tables and caches made from them, share one connection or one
// open directory, which closes with the last of them. Thread-safe.
//
// After fork() the child may keep using a server's Store and Tables. Caches, trainers, and stores
// opened on a directory, give the child an error.
class Store {
 public:
  // `target` is "hotrow://HOST:PORT[,HOST:PORT...]", for a server or for any nodes of a cluster, or
  // a directory, which is created if absent and which one Store at a time can have open.
  static absl::StatusOr<Store> Open(std::string_view target, const StoreOptions& options = {});

  // Succeeds if the table exists with the same spec, and otherwise names the difference. An lr or a
  // ttl that has been altered stays so, and is no difference if this asks for what it did last
  // time.
  absl::StatusOr<Table> CreateTable(std::string_view name, const TableSpec& spec,
                                    const CallOptions& options = {}) const;
  absl::StatusOr<Table> GetTable(std::string_view name, const CallOptions& options = {}) const;
  // Sorted by name.
  absl::StatusOr<std::vector<TableInfo>> ListTables(const CallOptions& options = {}) const;
  absl::StatusOr<TableInfo> AlterTable(std::string_view name, const TableChange& change,
                                       const CallOptions& options = {}) const;
  // Fails with FailedPrecondition while a training job holds the table's write lease, or a
  // model uses it.
  absl::Status DropTable(std::string_view name, const CallOptions& options = {}) const;

  // Reads a table's rows from a file on this machine, and creates the table if it is absent. After
  // an error the table is as it was, unless OutcomeOf says that it may not be. A bad file never
  // changes it.
  absl::StatusOr<TransferResult> Import(std::string_view table, const std::string& path,
                                        const ImportOptions& options = {}) const;
  // Writes the keys and the rows, as fp32, to what replaces `path` whole or not at all.
  absl::StatusOr<TransferResult> Export(std::string_view table, const std::string& path,
                                        const ExportOptions& options = {}) const;
  // For rows that come from the caller and not from a file.
  absl::StatusOr<TableLoader> LoadTable(std::string_view name, const TableSpec& spec,
                                        const LoadOptions& options = {}) const;

  // Makes `tables`, which has the store's tables by their roles, the live version of the model, in
  // one step. Versions that were rolled back are forgotten. This and the next two fail with Aborted
  // if somebody else changes the model at the same time.
  absl::StatusOr<ModelInfo> PublishModel(std::string_view name,
                                         const std::map<std::string, std::string>& tables,
                                         const PublishOptions& options = {}) const;
  absl::StatusOr<ModelInfo> RollbackModel(std::string_view name,
                                          const RollbackOptions& options = {}) const;
  // Its tables stay.
  absl::Status DropModel(std::string_view name, const CallOptions& options = {}) const;
  absl::StatusOr<ModelInfo> GetModel(std::string_view name, const CallOptions& options = {}) const;
  // Sorted by name.
  absl::StatusOr<std::vector<ModelInfo>> ListModels(const CallOptions& options = {}) const;
  // For a worker that serves the model. It starts with the live version.
  absl::StatusOr<ModelCache> CreateModelCache(std::string_view name,
                                              const ModelCacheOptions& options = {}) const;

  // One cache, with one budget, for all the named tables.
  absl::StatusOr<Cache> CreateCache(const std::vector<std::string>& tables,
                                    const CacheOptions& options = {}) const;

  // One trainer, with one budget, for all the named tables. In a job of several ranks each calls
  // this, and it returns when all have met.
  absl::StatusOr<Trainer> CreateTrainer(const std::vector<std::string>& tables,
                                        const TrainerOptions& options = {}) const;

  // The write leases of training jobs, sorted by job.
  absl::StatusOr<std::vector<LeaseInfo>> ListLeases(const CallOptions& options = {}) const;
  // Frees all the tables of the chosen leases, and returns those. A job that is still running fails
  // at its next write or renewal. Fails with NotFound if there is no such lease.
  absl::StatusOr<std::vector<LeaseInfo>> BreakLease(const LeaseChoice& choice,
                                                    const CallOptions& options = {}) const;

  // Saves tables, with their specs and optimizer state, in the servers' checkpoint directory. Names
  // are as those of tables, and one that is taken gives AlreadyExists. Writes may go on: each row
  // is saved as of some moment during the call, and a job that is running or has died makes the
  // checkpoint inexact. For one step of a job, use Trainer::Checkpoint.
  absl::StatusOr<CheckpointInfo> Checkpoint(std::string_view name,
                                            const CheckpointOptions& options = {}) const;
  // Creates or replaces the checkpoint's tables, all at once and only when all their rows are
  // there. Handles and caches follow. The result lists those tables, under their new names.
  absl::StatusOr<CheckpointInfo> Restore(std::string_view name,
                                         const RestoreOptions& options = {}) const;
  // Reads it as a restore would. Damage gives DataLoss, with the file and the place.
  absl::StatusOr<CheckpointInfo> VerifyCheckpoint(
      std::string_view name, const VerifyCheckpointOptions& options = {}) const;
  // Whether the tables now have exactly its rows, with their state. The servers read both.
  absl::StatusOr<bool> MatchesCheckpoint(std::string_view name,
                                         const VerifyCheckpointOptions& options = {}) const;
  absl::StatusOr<CheckpointInfo> GetCheckpoint(std::string_view name,
                                               const CallOptions& options = {}) const;
  // The oldest first, after any that have a problem.
  absl::StatusOr<std::vector<CheckpointInfo>> ListCheckpoints(
      const CallOptions& options = {}) const;
  // Those that share files with it stay whole. The write role deletes only what its token has made.
  absl::Status DeleteCheckpoint(std::string_view name, const CallOptions& options = {}) const;

  // Makes every write acknowledged so far survive power loss, whatever the durability.
  absl::Status Flush(const CallOptions& options = {}) const;

  absl::StatusOr<StoreStatus> GetStatus(const CallOptions& options = {}) const;

  // Fails with FailedPrecondition for a directory or a lone server.
  absl::StatusOr<Cluster> GetCluster(const CallOptions& options = {}) const;

  // Closes its trainers, waits for calls in flight, flushes and releases a directory, and makes
  // later calls on every handle fail. Letting go of all handles does the same, but cannot report a
  // failed flush.
  absl::Status Close(const CallOptions& options = {}) const;

 private:
  friend class internal::StorePeer;  // For tests.
  explicit Store(std::shared_ptr<internal::Session> session) : session_(std::move(session)) {}

  std::shared_ptr<internal::Session> session_;
};

}  // namespace hotrow

#endif  // HOTROW_STORE_H_
