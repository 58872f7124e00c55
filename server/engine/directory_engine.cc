#include "server/engine/directory_engine.h"

#include <algorithm>
#include <random>

#include "common/give_way.h"
#include "common/status.h"
#include "common/version.h"
#include "server/engine/change_pages.h"
#include "server/engine/table_scan.h"

namespace hotrow::engine {
namespace {

absl::StatusOr<TableInfo> InfoOf(const absl::StatusOr<TablePtr>& table) {
  if (!table.ok()) return table.status();
  return (*table)->info;
}

}  // namespace

absl::StatusOr<TableInfo> DirectoryEngine::CreateTable(std::string_view name, const TableSpec& spec,
                                                       Deadline /*deadline*/) {
  return tables_->Create(name, spec);
}

absl::StatusOr<TableInfo> DirectoryEngine::GetTable(std::string_view name, Deadline /*deadline*/) {
  return InfoOf(tables_->Find(name));
}

absl::StatusOr<TableInfo> DirectoryEngine::Resolve(const TableInfo& table) {
  return InfoOf(tables_->Resolve(table));
}

absl::StatusOr<std::vector<TableInfo>> DirectoryEngine::ListTables(Deadline /*deadline*/) {
  return replicas_->tables();
}

absl::StatusOr<TableInfo> DirectoryEngine::AlterTable(const TableInfo& table,
                                                      const TableChange& change,
                                                      Deadline /*deadline*/) {
  return tables_->Alter(table, change);
}

absl::Status DirectoryEngine::DropTable(const TableInfo& table, Deadline /*deadline*/) {
  HOTROW_RETURN_IF_ERROR(lease_timers_->Survey(all_shards_, *tables_).CheckFree({&table, 1}));
  return EditCatalog(
      [&](const CatalogDraft& catalog) { return RemoveTable(table.generation, catalog); });
}

absl::StatusOr<std::vector<TableInfo>> DirectoryEngine::ChangeCatalog(const CatalogChange& change,
                                                                      Deadline /*deadline*/) {
  std::vector<TableInfo> result;
  HOTROW_RETURN_IF_ERROR(EditCatalog(
      [&](const CatalogDraft& catalog) { return ApplyChange(change, catalog, result); }));
  return result;
}

absl::StatusOr<std::vector<ModelRecord>> DirectoryEngine::ListModels(std::string_view name,
                                                                     bool /*latest*/,
                                                                     Deadline /*deadline*/) {
  return ModelsNamed(name, *tables_->notes());
}

absl::StatusOr<std::vector<UnfinishedJob>> DirectoryEngine::ListUnfinishedJobs(
    Deadline /*deadline*/) {
  return tables_->notes()->jobs;
}

absl::Status DirectoryEngine::Read(std::span<const ReadPart> parts, Deadline deadline) {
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

absl::Status DirectoryEngine::Write(std::span<const WritePart> parts, Deadline deadline) {
  return WriteOnce({}, parts, deadline);
}

absl::Status DirectoryEngine::WriteOnce(const WriteOrigin& origin, std::span<const WritePart> parts,
                                        Deadline deadline) {
  HOTROW_ASSIGN_OR_RETURN(PreparedWrite write, Prepare(origin, parts));
  if (deadline.expired())
    return absl::DeadlineExceededError("the deadline passed before the write");
  return write.parts.empty() ? absl::OkStatus() : queue_->Write(write, deadline);
}

absl::StatusOr<ScanPage> DirectoryEngine::Scan(const TableInfo& info, Columns columns,
                                               uint64_t first_hash, Deadline deadline) {
  HOTROW_ASSIGN_OR_RETURN(const TablePtr table, tables_->Resolve(info));
  auto page = ScanTable(*tiers_, *table, shards_, columns, first_hash, kMiB,
                        /*one_shard=*/options_.in_cluster, deadline);
  HOTROW_RETURN_IF_ERROR(StillExists(*table));
  return page;
}

absl::StatusOr<uint64_t> DirectoryEngine::Count(const TableInfo& info, Deadline deadline) {
  return CountShards(info, all_shards_, deadline);
}

absl::StatusOr<uint64_t> DirectoryEngine::CountShards(const TableInfo& info,
                                                      std::span<const storage::Shard> shards,
                                                      Deadline deadline) {
  HOTROW_ASSIGN_OR_RETURN(const TablePtr table, tables_->Resolve(info));
  auto count = CountRows(*tiers_, *table, shards, pool_, deadline);
  HOTROW_RETURN_IF_ERROR(StillExists(*table));
  return count;
}

absl::StatusOr<ChangePage> DirectoryEngine::PollChanges(const ChangePoll& poll, Deadline deadline) {
  if (!committer_->keeps_history()) {
    HOTROW_RETURN_IF_ERROR(queue_->TakeTurn(deadline, [&] {
      committer_->StartHistory();
      return absl::OkStatus();
    }));
  }
  return GatherChanges(*committer_, *tables_, poll, deadline);
}

absl::Status DirectoryEngine::ChangeLease(const LeaseChange& change,
                                          std::span<const uint32_t> indexes, Deadline deadline) {
  HOTROW_ASSIGN_OR_RETURN(const auto shards, ChooseShards(indexes, shards_));
  HOTROW_ASSIGN_OR_RETURN(auto writes, PrepareLeaseChange(change, shards, *tables_, shards_));
  for (PreparedWrite& write : writes) HOTROW_RETURN_IF_ERROR(queue_->Write(write, deadline));
  return absl::OkStatus();
}

absl::Status DirectoryEngine::ExtendLease(uint64_t token, std::span<const uint32_t> indexes,
                                          Deadline /*deadline*/) {
  HOTROW_ASSIGN_OR_RETURN(const auto shards, ChooseShards(indexes, shards_));
  return lease_timers_->Extend(token, shards);
}

absl::StatusOr<LeaseSurvey> DirectoryEngine::SurveyLeases(std::span<const uint32_t> indexes,
                                                          Deadline /*deadline*/) {
  HOTROW_ASSIGN_OR_RETURN(const auto shards, ChooseShards(indexes, shards_));
  return lease_timers_->Survey(shards, *tables_);
}

absl::StatusOr<MeetingAnswer> DirectoryEngine::AskMeeting(const MeetingQuestion& question,
                                                          Deadline deadline) {
  return meeting_room_.Ask(question, deadline);
}

absl::Status DirectoryEngine::Flush(Deadline deadline) {
  HOTROW_RETURN_IF_ERROR(
      queue_->TakeTurn(deadline, [&] { return committer_->StartWriteBack(deadline); }));
  return write_back_->Wait(deadline);
}

absl::StatusOr<StoreStatus> DirectoryEngine::GetStatus(Deadline deadline) {
  return StatusOf(all_shards_, deadline);
}

absl::Status DirectoryEngine::Close(Deadline deadline) {
  StopExpiring();
  return Flush(deadline);
}

ClientId DirectoryEngine::IssueClientId() {
  std::random_device entropy;
  return {NewestClientMs(), uint64_t{entropy()} << 32 | entropy()};
}

absl::StatusOr<std::unique_ptr<Proposal>> DirectoryEngine::Propose(
    const WriteOrigin& origin, std::span<const WritePart> parts) {
  HOTROW_ASSIGN_OR_RETURN(PreparedWrite write, Prepare(origin, parts));
  return ProposalOf(std::move(write));
}

absl::StatusOr<std::vector<std::unique_ptr<Proposal>>> DirectoryEngine::ProposeLeaseChange(
    const LeaseChange& change, std::span<const storage::Shard> shards) {
  HOTROW_ASSIGN_OR_RETURN(auto writes, PrepareLeaseChange(change, shards, *tables_, shards_));
  std::vector<std::unique_ptr<Proposal>> proposals;
  proposals.reserve(writes.size());
  for (PreparedWrite& write : writes) proposals.push_back(ProposalOf(std::move(write)));
  return proposals;
}

void DirectoryEngine::StartExpiring(std::function<std::vector<bool>()> shards_led,
                                    std::function<absl::Status(Proposal&, Deadline)> write) {
  const auto propose = [write = std::move(write)](PreparedWrite sweep, Deadline deadline) {
    return write(*ProposalOf(std::move(sweep)), deadline);
  };
  StartExpirer({std::move(shards_led), propose});
}

absl::Status DirectoryEngine::EditCatalog(CatalogEdit edit) {
  HOTROW_RETURN_IF_ERROR(tables_->Edit(edit));
  reclaimer_->Wake();
  return absl::OkStatus();
}

void DirectoryEngine::StartExpirer(Expirer::Writer writer) {
  expirer_ = std::make_unique<Expirer>(Parts(), *ssd_, std::move(writer));
}

absl::StatusOr<PreparedWrite> DirectoryEngine::Prepare(const WriteOrigin& origin,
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

absl::Status DirectoryEngine::StillExists(const OpenTable& table) const {
  if (!ssd_->dropped_tables().Contains(table.info.generation)) return absl::OkStatus();
  return Error(absl::StatusCode::kNotFound, "table {} has been dropped", Quote(table.info.name));
}

uint64_t DirectoryEngine::NewestClientMs() const {
  return std::max(options_.wall_clock_ms(), committer_->clients_expired_through_ms() + 1);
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

}  // namespace hotrow::engine
