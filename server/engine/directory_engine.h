#ifndef HOTROW_SERVER_ENGINE_DIRECTORY_ENGINE_H_
#define HOTROW_SERVER_ENGINE_DIRECTORY_ENGINE_H_

#include <atomic>
#include <memory>
#include <vector>

#include "server/checkpoint/checkpoint_service.h"
#include "server/engine/engine.h"
#include "server/engine/engine_replicas.h"
#include "server/engine/expirer.h"
#include "server/engine/janitor.h"
#include "server/engine/meeting_room.h"
#include "server/engine/reclaimer.h"
#include "server/engine/write_queue.h"

namespace hotrow::engine {

// Owns the parts of the engine on a directory, and hands each call to the part whose job it is.
class DirectoryEngine final : public LocalEngine {
 public:
  // The options must be valid and complete, as Engine::Open makes them.
  explicit DirectoryEngine(EngineOptions options);
  ~DirectoryEngine() override;

  // Opens and recovers the directory. No other call may come before it has succeeded.
  absl::Status Start();

  absl::StatusOr<TableInfo> CreateTable(std::string_view name, const TableSpec& spec,
                                        Deadline deadline) override;
  absl::StatusOr<TableInfo> GetTable(std::string_view name, Deadline deadline) override;
  absl::StatusOr<TableInfo> Resolve(const TableInfo& table) override;
  absl::StatusOr<std::vector<TableInfo>> ListTables(Deadline deadline) override;
  absl::StatusOr<TableInfo> AlterTable(const TableInfo& table, const TableChange& change,
                                       Deadline deadline) override;
  absl::Status DropTable(const TableInfo& table, Deadline deadline) override;
  absl::StatusOr<std::vector<TableInfo>> ChangeCatalog(const CatalogChange& change,
                                                       Deadline deadline) override;
  absl::StatusOr<std::vector<ModelRecord>> ListModels(std::string_view name, bool latest,
                                                      Deadline deadline) override;
  absl::StatusOr<std::vector<UnfinishedJob>> ListUnfinishedJobs(Deadline deadline) override;
  absl::Status Read(std::span<const ReadPart> parts, Deadline deadline) override;
  absl::Status Write(std::span<const WritePart> parts, Deadline deadline) override;
  absl::Status WriteOnce(const WriteOrigin& origin, std::span<const WritePart> parts,
                         Deadline deadline) override;
  absl::StatusOr<ScanPage> Scan(const TableInfo& info, Columns columns, uint64_t first_hash,
                                Deadline deadline) override;
  absl::StatusOr<uint64_t> Count(const TableInfo& info, Deadline deadline) override;
  absl::StatusOr<uint64_t> CountShards(const TableInfo& info,
                                       std::span<const storage::Shard> shards,
                                       Deadline deadline) override;
  absl::StatusOr<ChangePage> PollChanges(const ChangePoll& poll, Deadline deadline) override;
  absl::Status ChangeLease(const LeaseChange& change, std::span<const uint32_t> indexes,
                           Deadline deadline) override;
  absl::Status ExtendLease(uint64_t token, std::span<const uint32_t> indexes,
                           Deadline deadline) override;
  absl::StatusOr<LeaseSurvey> SurveyLeases(std::span<const uint32_t> indexes,
                                           Deadline deadline) override;
  absl::StatusOr<MeetingAnswer> AskMeeting(const MeetingQuestion& question,
                                           Deadline deadline) override;
  absl::Status Flush(Deadline deadline) override;
  absl::StatusOr<StoreStatus> GetStatus(Deadline deadline) override;
  absl::Status Close(Deadline deadline) override;
  ClientId IssueClientId() override;
  CheckpointBackend* checkpoints() override { return checkpoints_.get(); }
  const EngineOptions& options() const override { return options_; }
  ReplicaStore& replicas() override { return *replicas_; }

  absl::StatusOr<std::unique_ptr<Proposal>> Propose(const WriteOrigin& origin,
                                                    std::span<const WritePart> parts) override;
  absl::StatusOr<std::vector<std::unique_ptr<Proposal>>> ProposeLeaseChange(
      const LeaseChange& change, std::span<const storage::Shard> shards) override;
  void StartExpiring(std::function<std::vector<bool>()> shards_led,
                     std::function<absl::Status(Proposal&, Deadline)> write) override;
  void StopExpiring() override { expirer_.reset(); }

 private:
  EngineParts Parts();
  absl::Status EditCatalog(CatalogEdit edit);
  void StartExpirer(Expirer::Writer writer);
  absl::StatusOr<PreparedWrite> Prepare(const WriteOrigin& origin,
                                        std::span<const WritePart> parts);
  absl::StatusOr<StoreStatus> StatusOf(std::span<const storage::Shard> shards, Deadline deadline);
  absl::Status StillExists(const OpenTable& table) const;

  // Even if the clock has been set back, a new id must not be born expired.
  uint64_t NewestClientMs() const;

  // Two at least, where the buffer is large enough, so that one is built while another syncs.
  size_t WriteBackFiles() const;

  const EngineOptions options_;
  const MemoryPlan plan_;
  ThreadPool pool_;
  uint32_t shards_ = 0;
  std::vector<storage::Shard> all_shards_;
  uint64_t epoch_ = 0;
  MeetingRoom meeting_room_{options_.memory_bytes};

  // Each uses those before it.
  std::unique_ptr<storage::DirectoryLock> lock_;
  std::unique_ptr<storage::RowStore> ssd_;
  std::unique_ptr<storage::Log> log_;
  std::unique_ptr<RowCache> host_tier_;
  std::unique_ptr<TableRegistry> tables_;
  std::unique_ptr<Tiers> tiers_;
  std::unique_ptr<Housekeeper> housekeeper_;
  std::unique_ptr<WriteBack> write_back_;
  std::unique_ptr<Committer> committer_;
  std::unique_ptr<LeaseTimers> lease_timers_;
  std::unique_ptr<WriteQueue> queue_;
  std::unique_ptr<Reclaimer> reclaimer_;
  std::unique_ptr<ReplicaStore> replicas_;
  std::unique_ptr<Expirer> expirer_;
  std::unique_ptr<checkpoint::CheckpointService> checkpoints_;
  std::unique_ptr<Janitor> janitor_;

  alignas(row_cache::kCacheLineBytes) std::atomic<uint64_t> memory_hits_{0};
  std::atomic<uint64_t> ssd_hits_{0};
  std::atomic<uint64_t> unknown_keys_{0};
};

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_DIRECTORY_ENGINE_H_
