#include "server/cluster/cluster_engine.h"

#include <algorithm>
#include <atomic>
#include <numeric>

#include "common/key_hash.h"
#include "common/status.h"
#include "server/checkpoint/checkpoint_service.h"
#include "server/cluster/node.h"
#include "server/cluster/rebuild.h"
#include "server/cluster/unopened_directory.h"
#include "server/engine/janitor.h"
#include "server/storage/log.h"

namespace hotrow::cluster {
namespace {

using engine::CatalogDraft;
using Tables = std::vector<TableInfo>;

std::vector<Shard> ShardsRead(std::span<const ReadPart> parts, uint32_t count) {
  std::vector<uint8_t> touched(count);
  for (const ReadPart& part : parts) {
    for (const Key key : part.keys) touched[ShardOfHash(HashKey(key), count)] = 1;
  }
  std::vector<Shard> shards;
  for (uint32_t shard = 0; shard < count; ++shard) {
    if (touched[shard] != 0) shards.push_back(Shard{shard});
  }
  return shards;
}

class NodeEngine final : public ClusterEngine {
 public:
  NodeEngine(std::unique_ptr<MapStore> map_store, std::unique_ptr<Transport> transport)
      : map_store_(std::move(map_store)), transport_(std::move(transport)) {}

  ~NodeEngine() override {
    if (node_ != nullptr) NodeEngine::Stop();
  }

  // Among nodes that start together, one may found the cluster, or take the name, after another has
  // been admitted. That one takes its new store back, and applies once more.
  absl::Status Start(const NodeSettings& settings, engine::EngineOptions engine_options) {
    for (bool first = true;; first = false) {
      UnopenedDirectory directory;
      HOTROW_RETURN_IF_ERROR(WaitForEtcd(*runtime_, settings.options.timers, [&]() -> absl::Status {
        HOTROW_ASSIGN_OR_RETURN(directory,
                                UnopenedDirectory::Inspect(engine_options, settings.options));
        HOTROW_ASSIGN_OR_RETURN(const MapPtr map, map_store_->Load());
        if (map != nullptr) engine_options.shards_if_new = map->settings.shards;
        HOTROW_RETURN_IF_ERROR(
            CheckAdmission(settings, directory.applicant(), map.get(), *transport_));
        if (map == nullptr) return absl::OkStatus();
        return CheckSomeNodeAccepts(directory.applicant().identity.member, *map, *transport_);
      }));
      HOTROW_ASSIGN_OR_RETURN(
          local_,
          OpenNodeDirectory(engine_options, directory.directory(), directory.applicant().identity,
                            settings.options.timers, *runtime_, *map_store_));
      auto node = Node::Start(settings, {*runtime_, *transport_, *map_store_, local_->replicas()});
      if (node.ok()) {
        node_ = *std::move(node);
        local_->StartExpiring([this] { return ShardsLed(); },
                              [this](engine::Proposal& sweep, Deadline deadline) {
                                return node_->Write(sweep, deadline.remaining());
                              });
        checkpoints_ = std::make_unique<checkpoint::CheckpointService>(
            *this, *local_, [this, name = settings.options.node](CheckpointSite& site) {
              return DescribeSite(name, site);
            });
        janitor_ = std::make_unique<engine::Janitor>(engine::Janitor::Chores{
            [this] { return local_->replicas().catalog_notes(); },
            [this](engine::CatalogEdit edit) { return node_->EditTables(edit); },
            [this, name = settings.options.node] { Tidy(name); }});
        return absl::OkStatus();
      }
      if (!absl::IsFailedPrecondition(node.status()) || directory.had_store()) return node.status();
      local_.reset();
      HOTROW_RETURN_IF_ERROR(directory.RemoveNewFiles());
      if (!first) return node.status();
    }
  }

  absl::StatusOr<TableInfo> CreateTable(std::string_view name, const TableSpec& spec,
                                        Deadline /*deadline*/) override {
    TableInfo table;
    HOTROW_RETURN_IF_ERROR(node_->EditTables([&](const CatalogDraft& catalog) {
      return engine::DeclareTable(name, spec, catalog, table);
    }));
    return table;
  }

  absl::StatusOr<TableInfo> AlterTable(const TableInfo& table, const TableChange& change,
                                       Deadline /*deadline*/) override {
    TableInfo altered;
    HOTROW_RETURN_IF_ERROR(node_->EditTables([&](const CatalogDraft& catalog) {
      return engine::AlterTableIn(table, change, catalog, altered);
    }));
    return altered;
  }

  absl::Status DropTable(const TableInfo& table, Deadline /*deadline*/) override {
    return node_->EditTables([&](const CatalogDraft& catalog) -> absl::StatusOr<bool> {
      if (table.generation >= catalog.next_generation) return NotHeardOf(table);
      return engine::RemoveTable(table.generation, catalog);
    });
  }

  absl::StatusOr<Tables> ChangeCatalog(const CatalogChange& change,
                                       Deadline /*deadline*/) override {
    Tables result;
    HOTROW_RETURN_IF_ERROR(node_->EditTables(
        [&](const CatalogDraft& catalog) { return engine::ApplyChange(change, catalog, result); }));
    return result;
  }

  absl::StatusOr<std::vector<ModelRecord>> ListModels(std::string_view name, bool latest,
                                                      Deadline deadline) override {
    HOTROW_RETURN_IF_ERROR(latest ? node_->RefreshTables() : node_->Map().status());
    return local_->ListModels(name, latest, deadline);
  }

  absl::StatusOr<std::vector<UnfinishedJob>> ListUnfinishedJobs(Deadline deadline) override {
    HOTROW_RETURN_IF_ERROR(node_->RefreshTables());
    return local_->ListUnfinishedJobs(deadline);
  }

  absl::StatusOr<TableInfo> GetTable(std::string_view name, Deadline deadline) override {
    HOTROW_RETURN_IF_ERROR(node_->RefreshTables());
    return local_->GetTable(name, deadline);
  }

  absl::StatusOr<Tables> ListTables(Deadline deadline) override {
    HOTROW_RETURN_IF_ERROR(node_->RefreshTables());
    return local_->ListTables(deadline);
  }

  absl::StatusOr<TableInfo> Resolve(const TableInfo& table) override {
    HOTROW_RETURN_IF_ERROR(CheckHeardOf(table));
    return local_->Resolve(table);
  }

  absl::Status Read(std::span<const ReadPart> parts, Deadline deadline) override {
    for (const ReadPart& part : parts) HOTROW_RETURN_IF_ERROR(CheckHeardOf(*part.table));
    return node_->Read(ShardsRead(parts, shards()), deadline.remaining(),
                       [&] { return local_->Read(parts, deadline); });
  }

  absl::Status Write(std::span<const WritePart> parts, Deadline deadline) override {
    return WriteOnce({}, parts, deadline);
  }

  absl::Status WriteOnce(const engine::WriteOrigin& origin, std::span<const WritePart> parts,
                         Deadline deadline) override {
    for (const WritePart& part : parts) HOTROW_RETURN_IF_ERROR(CheckHeardOf(*part.table));
    HOTROW_ASSIGN_OR_RETURN(const auto proposal, local_->Propose(origin, parts));
    return node_->Write(*proposal, deadline.remaining());
  }

  absl::StatusOr<ScanPage> Scan(const TableInfo& table, Columns columns, uint64_t first_hash,
                                Deadline deadline) override {
    const Shard shard{ShardOfHash(first_hash, shards())};
    HOTROW_RETURN_IF_ERROR(CheckHeardOf(table));
    return ReadWith<ScanPage>({&shard, 1}, deadline,
                              [&] { return local_->Scan(table, columns, first_hash, deadline); });
  }

  absl::StatusOr<uint64_t> Count(const TableInfo& table, Deadline deadline) override {
    std::vector<uint32_t> all(shards());
    std::iota(all.begin(), all.end(), 0);
    return CountShards(table, all, deadline);
  }

  absl::StatusOr<uint64_t> CountShards(const TableInfo& table, std::span<const uint32_t> indexes,
                                       Deadline deadline) override {
    HOTROW_RETURN_IF_ERROR(CheckHeardOf(table));
    if (indexes.empty()) return 0;
    HOTROW_ASSIGN_OR_RETURN(const auto chosen, engine::ChooseShards(indexes, shards()));
    return ReadWith<uint64_t>(chosen, deadline,
                              [&] { return local_->CountShards(table, chosen, deadline); });
  }

  // A shard that is changing hands must not cost the others their freshness.
  absl::StatusOr<ChangePage> PollChanges(const ChangePoll& poll, Deadline deadline) override {
    HOTROW_RETURN_IF_ERROR(node_->Map().status());
    for (const TableInfo& table : poll.tables) HOTROW_RETURN_IF_ERROR(CheckHeardOf(table));
    std::vector<Shard> polled;
    for (const FeedCursor& cursor : poll.cursors) {
      if (cursor.shard >= shards()) return Invalid("there is no shard {}", cursor.shard);
      polled.push_back(Shard{cursor.shard});
    }
    const std::vector<Epoch> terms = node_->ReadableTerms(polled);
    ChangePoll served = poll;
    for (size_t i = 0; i < terms.size(); ++i) {
      if (terms[i] == Epoch{}) served.cursors[i].state = FeedCursor::State::kElsewhere;
    }
    HOTROW_ASSIGN_OR_RETURN(ChangePage page, local_->PollChanges(served, deadline));
    const std::vector<Epoch> terms_after = node_->ReadableTerms(polled);
    for (size_t i = 0; i < terms.size(); ++i) {
      if (terms_after[i] == terms[i]) continue;
      page.cursors[i] = poll.cursors[i];
      page.cursors[i].state = FeedCursor::State::kElsewhere;
    }
    return page;
  }

  absl::Status ChangeLease(const LeaseChange& change, std::span<const uint32_t> indexes,
                           Deadline deadline) override {
    for (const TableInfo& table : change.tables) HOTROW_RETURN_IF_ERROR(CheckHeardOf(table));
    HOTROW_ASSIGN_OR_RETURN(const auto chosen, engine::ChooseShards(indexes, shards()));
    if (change.end != LeaseEnd::kNone)
      EndLeaseWherePossible(change, chosen, deadline).IgnoreError();
    return WriteLeaseChange(change, chosen, deadline);
  }

  absl::Status ExtendLease(uint64_t token, std::span<const uint32_t> indexes,
                           Deadline deadline) override {
    HOTROW_ASSIGN_OR_RETURN(const auto chosen, engine::ChooseShards(indexes, shards()));
    const auto extend = [&] { return local_->ExtendLease(token, indexes, deadline); };
    // The lease must not lapse in some shards because another cannot be read just now.
    extend().IgnoreError();
    return node_->Read(chosen, deadline.remaining(), extend);
  }

  absl::StatusOr<LeaseSurvey> SurveyLeases(std::span<const uint32_t> indexes,
                                           Deadline deadline) override {
    HOTROW_ASSIGN_OR_RETURN(const auto chosen, engine::ChooseShards(indexes, shards()));
    return ReadWith<LeaseSurvey>(chosen, deadline,
                                 [&] { return local_->SurveyLeases(indexes, deadline); });
  }

  absl::StatusOr<MeetingAnswer> AskMeeting(const MeetingQuestion& question,
                                           Deadline deadline) override {
    const Shard shard{ShardOfMeeting(question.name, shards())};
    HOTROW_RETURN_IF_ERROR(node_->Read({&shard, 1}, deadline.remaining(), absl::OkStatus));
    return local_->AskMeeting(question, deadline);
  }

  absl::StatusOr<Routes> GetRoutes(Deadline /*deadline*/) override {
    HOTROW_ASSIGN_OR_RETURN(const MapPtr map, node_->Map());
    Routes routes = {map->id, map->version};
    std::map<std::string_view, uint32_t> indexes;
    for (const auto& [name, node] : map->nodes) {
      indexes.emplace(name, routes.nodes.size());
      routes.nodes.push_back({name, node.address});
    }
    for (const ShardRecord& record : map->shards) {
      routes.primaries.push_back(indexes.at(record.primary().node));
      for (const Member& member : record.members)
        routes.nodes[indexes.at(member.node)].holds_shards = true;
    }
    return routes;
  }

  CheckpointBackend* checkpoints() override { return checkpoints_.get(); }
  absl::Status Flush(Deadline deadline) override { return node_->Flush(deadline); }
  absl::Status Close(Deadline deadline) override { return node_->Close(deadline); }
  ClientId IssueClientId() override { return local_->IssueClientId(); }

  absl::StatusOr<StoreStatus> GetStatus(Deadline /*deadline*/) override {
    return node_->operations().GetStatus();
  }
  absl::StatusOr<std::vector<ShardMove>> Rebalance(const RebalanceStep& step,
                                                   Deadline /*deadline*/) override {
    return node_->operations().Rebalance(step);
  }
  absl::Status SetDraining(std::string_view node, bool draining, Deadline /*deadline*/) override {
    return node_->operations().SetDraining(node, draining);
  }
  absl::Status RemoveNode(std::string_view node, Deadline /*deadline*/) override {
    return node_->operations().RemoveNode(node);
  }
  absl::StatusOr<VerifiedStretch> Verify(uint32_t shard, std::string_view from,
                                         Deadline /*deadline*/) override {
    return node_->operations().Verify(shard, from);
  }
  absl::StatusOr<Recovery> Recover(bool accept_loss, bool dry_run, Deadline /*deadline*/) override {
    return node_->operations().Recover(accept_loss, dry_run);
  }

  absl::StatusOr<Reply> Answer(const Request& request) override { return node_->Answer(request); }
  absl::StatusOr<NodeView> View(ViewDetail detail) override {
    return node_->operations().View(detail);
  }
  bool AwaitsRebuild() override { return node_->AwaitsRebuild(); }
  void Leave() override { node_->Leave(); }
  void Stop() override {
    node_->Stop();
    local_->StopExpiring();
    janitor_.reset();
  }

 private:
  uint32_t shards() const { return local_->replicas().shards(); }

  void Tidy(const std::string& name) {
    checkpoints_->Tidy();
    if (corrupt_files_are_settled_) return;
    const absl::StatusOr<MapPtr> map = node_->Map();
    const storage::Directory directory(local_->options().file_system, local_->options().directory);
    corrupt_files_are_settled_ = map.ok() && SettleCorruptFiles(directory, **map, name);
  }

  absl::Status DescribeSite(const std::string& name, CheckpointSite& site) {
    HOTROW_ASSIGN_OR_RETURN(const MapPtr map, node_->Map());
    site.node = name;
    site.cluster_id = map->id;
    site.shards_held = std::ranges::count_if(map->shards, [&](const ShardRecord& record) {
      return record.FindMember(name) != nullptr || record.Targets(name);
    });
    return absl::OkStatus();
  }

  std::vector<bool> ShardsLed() {
    std::vector<Shard> all;
    for (uint32_t shard = 0; shard < shards(); ++shard) all.push_back(Shard{shard});
    std::vector<bool> led;
    for (const Epoch term : node_->ReadableTerms(all)) led.push_back(term != Epoch{});
    return led;
  }

  absl::Status WriteLeaseChange(const LeaseChange& change, std::span<const Shard> chosen,
                                Deadline deadline) {
    HOTROW_ASSIGN_OR_RETURN(const auto proposals, local_->ProposeLeaseChange(change, chosen));
    for (const auto& proposal : proposals) {
      HOTROW_RETURN_IF_ERROR(node_->Write(*proposal, deadline.remaining()));
    }
    return absl::OkStatus();
  }

  // A shard that takes no writes must not keep the lease alive in the others.
  absl::Status EndLeaseWherePossible(const LeaseChange& change, std::span<const Shard> chosen,
                                     Deadline deadline) {
    HOTROW_ASSIGN_OR_RETURN(const MapPtr map, node_->Map());
    const std::vector<bool> led = ShardsLed();
    std::vector<Shard> ready(chosen.begin(), chosen.end());
    const size_t left_out = std::erase_if(ready, [&](Shard shard) {
      return !led[IndexOf(shard)] || (*map)[shard].members.size() < map->settings.min_copies;
    });
    if (left_out == 0) return absl::OkStatus();
    std::erase_if(ready, [&](Shard shard) {
      return local_->replicas().replica(shard).leases()->FindHeld(change.token) == nullptr;
    });
    return WriteLeaseChange(change, ready, deadline);
  }

  static absl::Status NotHeardOf(const TableInfo& table) {
    return Error(absl::StatusCode::kUnavailable, "the node has not heard of table {}",
                 Quote(table.name));
  }

  // The engine has a new table a moment before the node has the map that its backups will need.
  absl::Status CheckHeardOf(const TableInfo& table) {
    if (table.generation < generations_heard_of_) return absl::OkStatus();
    HOTROW_ASSIGN_OR_RETURN(const MapPtr map, node_->Map());
    generations_heard_of_ = map->next_generation;
    return table.generation < map->next_generation ? absl::OkStatus() : NotHeardOf(table);
  }

  template <typename T>
  absl::StatusOr<T> ReadWith(std::span<const Shard> chosen, Deadline deadline,
                             absl::FunctionRef<absl::StatusOr<T>()> read) {
    absl::StatusOr<T> result;
    HOTROW_RETURN_IF_ERROR(node_->Read(chosen, deadline.remaining(), [&] {
      result = read();
      return result.status();
    }));
    return result;
  }

  std::unique_ptr<engine::LocalEngine> local_;
  const std::unique_ptr<MapStore> map_store_;
  const std::unique_ptr<Transport> transport_;
  const std::unique_ptr<Runtime> runtime_ = MakeThreadRuntime();
  std::unique_ptr<Node> node_;
  std::unique_ptr<checkpoint::CheckpointService> checkpoints_;
  bool corrupt_files_are_settled_ = false;  // The janitor's.
  std::unique_ptr<engine::Janitor> janitor_;
  // The next generation of some map that the node has had, which spares calls its mutex.
  std::atomic<uint64_t> generations_heard_of_{0};
};

}  // namespace

absl::Status ClusterEngine::Validate(engine::EngineOptions engine_options,
                                     const ClusterOptions& options, const Address& listening) {
  HOTROW_RETURN_IF_ERROR(ValidateNodeAddress(options.advertise.value_or(listening)));
  HOTROW_RETURN_IF_ERROR(ValidateClusterOptions(options));
  engine_options.in_cluster = true;
  return ValidateEngineOptions(engine_options);
}

absl::StatusOr<std::unique_ptr<ClusterEngine>> ClusterEngine::Open(
    engine::EngineOptions engine_options, const ClusterOptions& options, const Address& listening,
    std::unique_ptr<MapStore> map_store, std::unique_ptr<Transport> transport) {
  HOTROW_RETURN_IF_ERROR(Validate(engine_options, options, listening));
  const Address address = options.advertise.value_or(listening);
  engine_options.in_cluster = true;
  if (!engine_options.boot_id) engine_options.boot_id = storage::CurrentBootId();
  auto node = std::make_unique<NodeEngine>(std::move(map_store), std::move(transport));
  HOTROW_RETURN_IF_ERROR(
      node->Start({.options = options,
                   .address = address.ToString(),
                   .durability = engine_options.durability,
                   .boot_id = *engine_options.boot_id,
                   .has_address_to_itself = address.ToString() == listening.ToString()},
                  engine_options));
  return node;
}

}  // namespace hotrow::cluster
