#include "server/engine/directory_engine.h"

#include <algorithm>
#include <random>

#include "common/give_way.h"
#include "common/status.h"
#include "common/version.h"
#include "server/checkpoint/checkpoint_service.h"
#include "server/engine/change_pages.h"
#include "server/engine/engine_replicas.h"
#include "server/engine/expirer.h"
#include "server/engine/janitor.h"
#include "server/engine/meeting_room.h"
#include "server/engine/reclaimer.h"
#include "server/engine/store_directory.h"
#include "server/engine/table_scan.h"
#include "server/engine/write_queue.h"

namespace hotrow::engine {
namespace {

absl::StatusOr<TableInfo> InfoOf(const absl::StatusOr<TablePtr>& table) {
  if (!table.ok()) return table.status();
  return (*table)->info;
}

class DirectoryEngine final : public LocalEngine {
 public:
  explicit DirectoryEngine(EngineOptions options)
      : options_(std::move(options)),
        plan_(options_.memory_bytes, options_.in_cluster),
        pool_(options_.threads != 0 ? options_.threads : AvailableCores()) {}

  ~DirectoryEngine() override {
    janitor_.reset();
    expirer_.reset();
    reclaimer_.reset();
    write_back_.reset();
    housekeeper_.reset();
    if (host_tier_ != nullptr) host_tier_->Abandon();
  }

  absl::Status Start();

  absl::StatusOr<TableInfo> CreateTable(std::string_view name, const TableSpec& spec,
                                        Deadline /*deadline*/) override {
    return tables_->Create(name, spec);
  }

  absl::StatusOr<TableInfo> GetTable(std::string_view name, Deadline /*deadline*/) override {
    return InfoOf(tables_->Find(name));
  }

  absl::StatusOr<TableInfo> Resolve(const TableInfo& table) override {
    return InfoOf(tables_->Resolve(table));
  }

  absl::StatusOr<std::vector<TableInfo>> ListTables(Deadline /*deadline*/) override {
    return replicas_->tables();
  }

  absl::StatusOr<TableInfo> AlterTable(const TableInfo& table, const TableChange& change,
                                       Deadline /*deadline*/) override {
    return tables_->Alter(table, change);
  }

  absl::Status DropTable(const TableInfo& table, Deadline /*deadline*/) override {
    HOTROW_RETURN_IF_ERROR(lease_timers_->Survey(all_shards_, *tables_).CheckFree({&table, 1}));
    return EditCatalog(
        [&](const CatalogDraft& catalog) { return RemoveTable(table.generation, catalog); });
  }

  absl::StatusOr<std::vector<TableInfo>> ChangeCatalog(const CatalogChange& change,
                                                       Deadline /*deadline*/) override {
    std::vector<TableInfo> result;
    HOTROW_RETURN_IF_ERROR(EditCatalog(
        [&](const CatalogDraft& catalog) { return ApplyChange(change, catalog, result); }));
    return result;
  }

  absl::StatusOr<std::vector<ModelRecord>> ListModels(std::string_view name, bool /*latest*/,
                                                      Deadline /*deadline*/) override {
    return ModelsNamed(name, *tables_->notes());
  }

  absl::StatusOr<std::vector<UnfinishedJob>> ListUnfinishedJobs(Deadline /*deadline*/) override {
    return tables_->notes()->jobs;
  }

  absl::Status Read(std::span<const ReadPart> parts, Deadline deadline) override {
    // Full rows are for a trainer, which reads ahead and would lose more by slower writes.
    const auto is_lookup = [](const ReadPart& part) { return part.columns != Columns::kFullRow; };
    if (std::ranges::any_of(parts, is_lookup)) NoteLookup();
    TierHits hits;
    for (const ReadPart& part : parts) {
      HOTROW_ASSIGN_OR_RETURN(const TablePtr table, tables_->Resolve(*part.table));
      HOTROW_RETURN_IF_ERROR(tiers_->Read(*table, part, deadline, hits));
      // Once a table is dropped its rows vanish from the SSD, and would read as unknown keys.
      if (hits.unknown + hits.ssd != 0) HOTROW_RETURN_IF_ERROR(StillExists(*table));
    }
    memory_hits_.fetch_add(hits.memory, std::memory_order_relaxed);
    if (hits.ssd != 0) ssd_hits_.fetch_add(hits.ssd, std::memory_order_relaxed);
    if (hits.unknown != 0) unknown_keys_.fetch_add(hits.unknown, std::memory_order_relaxed);
    return absl::OkStatus();
  }

  absl::Status Write(std::span<const WritePart> parts, Deadline deadline) override {
    return WriteOnce({}, parts, deadline);
  }

  absl::Status WriteOnce(const WriteOrigin& origin, std::span<const WritePart> parts,
                         Deadline deadline) override {
    HOTROW_ASSIGN_OR_RETURN(PreparedWrite write, Prepare(origin, parts));
    if (deadline.expired())
      return absl::DeadlineExceededError("the deadline passed before the write");
    return write.parts.empty() ? absl::OkStatus() : queue_->Write(write, deadline);
  }

  absl::StatusOr<ScanPage> Scan(const TableInfo& info, Columns columns, uint64_t first_hash,
                                Deadline deadline) override {
    HOTROW_ASSIGN_OR_RETURN(const TablePtr table, tables_->Resolve(info));
    auto page = ScanTable(*tiers_, *table, shards_, columns, first_hash, kMiB,
                          /*one_shard=*/options_.in_cluster, deadline);
    HOTROW_RETURN_IF_ERROR(StillExists(*table));
    return page;
  }

  absl::StatusOr<uint64_t> Count(const TableInfo& info, Deadline deadline) override {
    return CountShards(info, all_shards_, deadline);
  }

  absl::StatusOr<uint64_t> CountShards(const TableInfo& info,
                                       std::span<const storage::Shard> shards,
                                       Deadline deadline) override {
    HOTROW_ASSIGN_OR_RETURN(const TablePtr table, tables_->Resolve(info));
    auto count = CountRows(*tiers_, *table, shards, pool_, deadline);
    HOTROW_RETURN_IF_ERROR(StillExists(*table));
    return count;
  }

  absl::StatusOr<ChangePage> PollChanges(const ChangePoll& poll, Deadline deadline) override {
    if (!committer_->keeps_history()) {
      HOTROW_RETURN_IF_ERROR(queue_->TakeTurn(deadline, [&] {
        committer_->StartHistory();
        return absl::OkStatus();
      }));
    }
    return GatherChanges(*committer_, *tables_, poll, deadline);
  }

  absl::Status ChangeLease(const LeaseChange& change, std::span<const uint32_t> indexes,
                           Deadline deadline) override {
    HOTROW_ASSIGN_OR_RETURN(const auto shards, ChooseShards(indexes, shards_));
    HOTROW_ASSIGN_OR_RETURN(auto writes, PrepareLeaseChange(change, shards, *tables_, shards_));
    for (PreparedWrite& write : writes) HOTROW_RETURN_IF_ERROR(queue_->Write(write, deadline));
    return absl::OkStatus();
  }

  absl::Status ExtendLease(uint64_t token, std::span<const uint32_t> indexes,
                           Deadline /*deadline*/) override {
    HOTROW_ASSIGN_OR_RETURN(const auto shards, ChooseShards(indexes, shards_));
    return lease_timers_->Extend(token, shards);
  }

  absl::StatusOr<LeaseSurvey> SurveyLeases(std::span<const uint32_t> indexes,
                                           Deadline /*deadline*/) override {
    HOTROW_ASSIGN_OR_RETURN(const auto shards, ChooseShards(indexes, shards_));
    return lease_timers_->Survey(shards, *tables_);
  }

  absl::StatusOr<MeetingAnswer> AskMeeting(const MeetingQuestion& question,
                                           Deadline deadline) override {
    return meeting_room_.Ask(question, deadline);
  }

  absl::Status Flush(Deadline deadline) override {
    HOTROW_RETURN_IF_ERROR(
        queue_->TakeTurn(deadline, [&] { return committer_->StartWriteBack(deadline); }));
    return write_back_->Wait(deadline);
  }

  absl::StatusOr<StoreStatus> GetStatus(Deadline deadline) override {
    return StatusOf(all_shards_, deadline);
  }

  absl::Status Close(Deadline deadline) override {
    StopExpiring();
    return Flush(deadline);
  }

  ClientId IssueClientId() override {
    std::random_device entropy;
    return {NewestClientMs(), uint64_t{entropy()} << 32 | entropy()};
  }

  CheckpointBackend* checkpoints() override { return checkpoints_.get(); }
  const EngineOptions& options() const override { return options_; }
  ReplicaStore& replicas() override { return *replicas_; }

  absl::StatusOr<std::unique_ptr<Proposal>> Propose(const WriteOrigin& origin,
                                                    std::span<const WritePart> parts) override {
    HOTROW_ASSIGN_OR_RETURN(PreparedWrite write, Prepare(origin, parts));
    return ProposalOf(std::move(write));
  }

  absl::StatusOr<std::vector<std::unique_ptr<Proposal>>> ProposeLeaseChange(
      const LeaseChange& change, std::span<const storage::Shard> shards) override {
    HOTROW_ASSIGN_OR_RETURN(auto writes, PrepareLeaseChange(change, shards, *tables_, shards_));
    std::vector<std::unique_ptr<Proposal>> proposals;
    proposals.reserve(writes.size());
    for (PreparedWrite& write : writes) proposals.push_back(ProposalOf(std::move(write)));
    return proposals;
  }

  void StartExpiring(std::function<std::vector<bool>()> shards_led,
                     std::function<absl::Status(Proposal&, Deadline)> write) override {
    const auto propose = [write = std::move(write)](PreparedWrite sweep, Deadline deadline) {
      return write(*ProposalOf(std::move(sweep)), deadline);
    };
    StartExpirer({std::move(shards_led), propose});
  }

  void StopExpiring() override { expirer_.reset(); }

 private:
  EngineParts Parts();

  absl::Status EditCatalog(CatalogEdit edit) {
    HOTROW_RETURN_IF_ERROR(tables_->Edit(edit));
    reclaimer_->Wake();
    return absl::OkStatus();
  }

  void StartExpirer(Expirer::Writer writer) {
    expirer_ = std::make_unique<Expirer>(Parts(), *ssd_, std::move(writer));
  }

  absl::StatusOr<PreparedWrite> Prepare(const WriteOrigin& origin,
                                        std::span<const WritePart> parts) {
    const auto is_foreign = [newest_ms = NewestClientMs()](const RequestId& id) {
      return id.client.issued_ms > newest_ms + kClientLifetime.count();
    };
    if (is_foreign(origin.id)) {
      return absl::AbortedError("the client's id was not issued by this store");
    }
    absl::StatusOr<PreparedWrite> write = PrepareWrite(origin, parts, *tables_, shards_);
    if (write.ok()) std::erase_if(write->given_up, is_foreign);
    return write;
  }

  absl::StatusOr<StoreStatus> StatusOf(std::span<const storage::Shard> shards, Deadline deadline);

  absl::Status StillExists(const OpenTable& table) const {
    if (!ssd_->dropped_tables().Contains(table.info.generation)) return absl::OkStatus();
    return Error(absl::StatusCode::kNotFound, "table {} has been dropped", Quote(table.info.name));
  }

  // Even if the clock has been set back, a new id must not be born expired.
  uint64_t NewestClientMs() const {
    return std::max(options_.wall_clock_ms(), committer_->clients_expired_through_ms() + 1);
  }

  // Two at least, where the buffer is large enough, so that one is built while another syncs.
  size_t WriteBackFiles() const {
    const size_t worthwhile = std::max<size_t>(1, plan_.write_buffer_bytes / (4 * kMiB));
    return std::min({std::clamp<size_t>(pool_.width() / 2, 2, 4), worthwhile, size_t{shards_}});
  }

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

absl::Status DirectoryEngine::Start() {
  const storage::Directory directory(options_.file_system, options_.directory);
  HOTROW_RETURN_IF_ERROR(directory.Create());
  HOTROW_ASSIGN_OR_RETURN(lock_, storage::DirectoryLock::Acquire(directory));
  HOTROW_ASSIGN_OR_RETURN(const storage::Catalog catalog, ReadOrCreateCatalog(directory, options_));
  HOTROW_ASSIGN_OR_RETURN(const bool is_node, directory.Has(kNodeNote));
  if (is_node && !options_.in_cluster) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "directory {} belongs to a node of a cluster, and holds only its part of the "
                 "rows: serve it with --etcd, --cluster and --node",
                 Quote(directory.path()));
  }
  shards_ = catalog.shards;
  for (uint32_t shard = 0; shard < shards_; ++shard) all_shards_.push_back(storage::Shard{shard});
  epoch_ = catalog.epoch + 1;

  HOTROW_ASSIGN_OR_RETURN(ssd_, storage::RowStore::Open(directory.Child(kRowsDirectory), catalog,
                                                        {.memory_bytes = options_.memory_bytes,
                                                         .files_per_ingest = WriteBackFiles(),
                                                         .direct_io = options_.direct_io,
                                                         .io_uring = options_.io_uring}));
  log_ = std::make_unique<storage::Log>(
      directory.Child(kLogDirectory), options_.durability == Durability::kSync, *options_.boot_id);
  HOTROW_ASSIGN_OR_RETURN(host_tier_, RowCache::Create(plan_.HostTierBytes({})));
  HOTROW_ASSIGN_OR_RETURN(
      tables_, TableRegistry::Open(directory, catalog, *host_tier_, ssd_->dropped_tables()));
  HOTROW_ASSIGN_OR_RETURN(auto first, WriteBuffer::Create(plan_.write_buffer_bytes, shards_));
  HOTROW_ASSIGN_OR_RETURN(auto second, WriteBuffer::Create(plan_.write_buffer_bytes, shards_));
  tiers_ = std::make_unique<Tiers>(*host_tier_, *ssd_, pool_, std::move(first), std::move(second));
  housekeeper_ = std::make_unique<Housekeeper>(plan_, *host_tier_, *tiers_, *ssd_);
  write_back_ = std::make_unique<WriteBack>(*tiers_, *ssd_, *log_);
  committer_ = std::make_unique<Committer>(plan_, options_.durability, *tables_, *tiers_, *log_,
                                           *write_back_, *housekeeper_);

  HOTROW_RETURN_IF_ERROR(committer_->Recover(*ssd_, shards_, /*is_new=*/catalog.epoch == 0));
  HOTROW_RETURN_IF_ERROR(tables_->RaiseEpoch());
  // Their last rows may have been lost, and no other copy has them.
  HOTROW_RETURN_IF_ERROR(tables_->Edit([&](const CatalogDraft& stored) {
    return !is_node && !std::exchange(stored.notes.stages, {}).empty();
  }));
  if (options_.in_cluster) committer_->StartHistory();
  lease_timers_ = std::make_unique<LeaseTimers>(committer_->replicas(), options_.steady_clock_ms);
  queue_ = std::make_unique<WriteQueue>(*committer_, *tiers_, pool_, *lease_timers_,
                                        storage::Epoch{epoch_}, options_.wall_clock_ms);
  reclaimer_ = std::make_unique<Reclaimer>(*ssd_);
  for (const storage::Shard shard : all_shards_) {
    if (!options_.embedded) lease_timers_->NoteServing(shard);
    if (is_node && committer_->replicas()[IndexOf(shard)].state().is_vacant())
      reclaimer_->Wake(shard);
  }
  replicas_ = MakeEngineReplicas(Parts());
  checkpoints_ = std::make_unique<checkpoint::CheckpointService>(*this, *this);
  if (options_.checkpoint_directory != directory.PathOf(kCheckpointDirectory)) {
    const storage::Directory chosen(options_.file_system, options_.checkpoint_directory);
    HOTROW_RETURN_IF_ERROR(Annotate(chosen.Create(), "the checkpoint directory"));
  } else if (options_.embedded) {
    checkpoints_->RemoveAllDrafts();
  }
  if (!options_.in_cluster) {
    StartExpirer({[this] { return std::vector<bool>(shards_, true); },
                  [this](PreparedWrite sweep, Deadline deadline) {
                    return queue_->Write(sweep, deadline);
                  }});
    janitor_ = std::make_unique<Janitor>(Janitor::Chores{
        [this] { return tables_->notes(); }, [this](CatalogEdit edit) { return EditCatalog(edit); },
        [this] { checkpoints_->Tidy(); }});
  }
  return absl::OkStatus();
}

EngineParts DirectoryEngine::Parts() {
  return {storage::Directory(options_.file_system, options_.directory),
          *tables_,
          *tiers_,
          pool_,
          *committer_,
          *lease_timers_,
          *queue_,
          *reclaimer_,
          plan_.step_bytes,
          options_.wall_clock_ms,
          [this](Deadline deadline) { return Flush(deadline); },
          [this](auto shards, Deadline deadline) { return StatusOf(shards, deadline); }};
}

absl::StatusOr<StoreStatus> DirectoryEngine::StatusOf(std::span<const storage::Shard> shards,
                                                      Deadline deadline) {
  // Whoever waits for health before writing must see it return without a write.
  const auto try_log = [&] {
    log_->Rotate();
    return absl::OkStatus();
  };
  if (!log_->problem().ok())
    queue_->TakeTurn(Deadline::After(deadline.remaining() / 4), try_log).IgnoreError();
  const RowCache::Usage tier = host_tier_->usage();
  StoreStatus status = {.version = std::string(kVersion),
                        .durability = options_.durability,
                        .shards = shards_,
                        .epoch = epoch_,
                        .memory_budget_bytes = options_.memory_bytes,
                        .host_tier_rows = tier.rows,
                        .host_tier_bytes = tier.bytes,
                        .host_tier_capacity_bytes = tier.capacity_bytes,
                        .write_buffer_bytes = tiers_->BufferedBytes(),
                        .log_bytes = log_->bytes(),
                        .ssd_bytes = ssd_->FileBytes(),
                        .compacting = ssd_->IsCompacting(),
                        .ssd_reads = ssd_->DescribeReads(),
                        .vector_target = std::string(VectorTarget()),
                        .hits = {memory_hits_, ssd_hits_, unknown_keys_}};
  for (const absl::Status& problem : {log_->problem(), write_back_->problem(), ssd_->problem()}) {
    if (!problem.ok()) status.problems.emplace_back(Message(problem));
  }
  for (const TablePtr& table : tables_->List()) {
    const absl::StatusOr<uint64_t> rows = EstimateRows(*tiers_, *table, shards_, shards, deadline);
    if (absl::IsDeadlineExceeded(rows.status())) return rows.status();
    if (!rows.ok()) status.problems.emplace_back(Message(rows.status()));
    status.tables.push_back({table->info, rows.value_or(0)});
  }
  return status;
}

}  // namespace

absl::StatusOr<std::unique_ptr<LocalEngine>> OpenDirectoryEngine(EngineOptions options) {
  auto engine = std::make_unique<DirectoryEngine>(std::move(options));
  HOTROW_RETURN_IF_ERROR(engine->Start());
  return engine;
}

}  // namespace hotrow::engine
