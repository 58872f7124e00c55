#include "server/cluster/rebuild.h"

#include <algorithm>
#include <filesystem>

#include "common/status.h"
#include "server/cluster/map_keeper.h"
#include "server/engine/store_directory.h"

namespace hotrow::cluster {
namespace {

constexpr std::string_view kCorruptFolder = "corrupt";
// The same while files are being moved in. From its creation on, the old store is given up.
constexpr std::string_view kCorruptDraft = "corrupt.tmp";

// The node draws a new one when it starts, which no shard's record has.
absl::Status ForgetIncarnation(const storage::Directory& directory, Identity identity) {
  identity.member.incarnation = {};
  return directory.ReplaceChecked(engine::kNodeNote, EncodeIdentity(identity));
}

absl::StatusOr<bool> WithdrawInEtcd(const Identity& identity, MapStore& map_store) {
  HOTROW_ASSIGN_OR_RETURN(const MapPtr stored, map_store.Load());
  if (stored == nullptr || stored->id != identity.cluster_id || stored->abandoned) return false;
  ClusterMap next = *stored;
  const auto is_current = [&](const Member& member) { return stored->IsCurrent(member); };
  if (!Withdraw(identity.member.node, is_current, next)) return false;
  StampChanges(*stored, identity.member.node, next);
  HOTROW_ASSIGN_OR_RETURN(const bool swapped, map_store.Swap(stored.get(), next));
  if (!swapped) return absl::UnavailableError("other nodes keep changing the map");
  return true;
}

// It can be repeated after a crash.
absl::Status SetStoreAside(const storage::Directory& directory, const Identity& identity) {
  HOTROW_ASSIGN_OR_RETURN(const auto lock, storage::DirectoryLock::Acquire(directory));
  HOTROW_RETURN_IF_ERROR(ForgetIncarnation(directory, identity));
  const storage::Directory draft = directory.Child(kCorruptDraft);
  HOTROW_RETURN_IF_ERROR(draft.Create());
  for (const std::string_view name :
       {engine::kRowsDirectory, engine::kLogDirectory, std::string_view("CATALOG"), kRebuildNote}) {
    HOTROW_ASSIGN_OR_RETURN(const bool present, directory.Has(name));
    if (!present) continue;
    HOTROW_RETURN_IF_ERROR(directory.Rename(name, fmt::format("{}/{}", kCorruptDraft, name)));
  }
  HOTROW_RETURN_IF_ERROR(draft.Sync());
  HOTROW_RETURN_IF_ERROR(directory.Sync());
  // An earlier rebuild may not have ended, and then its files have more rows than these.
  std::string name(kCorruptFolder);
  for (int number = 1;; ++number) {
    HOTROW_ASSIGN_OR_RETURN(const bool taken, directory.Has(name));
    if (!taken) break;
    name = fmt::format("{}/{}", kCorruptFolder, number);
  }
  HOTROW_RETURN_IF_ERROR(directory.Rename(kCorruptDraft, name));
  return directory.Sync();
}

}  // namespace

bool Withdraw(std::string_view node, absl::FunctionRef<bool(const Member&)> can_stand_in,
              ClusterMap& map) {
  std::vector<ShardRecord> shards = map.shards;
  for (ShardRecord& record : shards) {
    const bool leads = record.primary().node == node;
    const auto is_node = [&](const Member& member) { return member.node == node; };
    if (std::erase_if(record.members, is_node) == 0 && !record.Targets(node)) continue;
    const auto heir = std::ranges::find_if(record.members, can_stand_in);
    if (heir == record.members.end()) return false;
    if (leads) std::rotate(record.members.begin(), heir, heir + 1);
  }
  map.shards = std::move(shards);
  return true;
}

absl::StatusOr<std::unique_ptr<engine::LocalEngine>> OpenNodeDirectory(
    engine::EngineOptions options, const storage::Directory& directory, const Identity& identity,
    const Timers& timers, Runtime& runtime, MapStore& map_store) {
  if (!identity.is_member) return engine::Engine::Open(options);
  options.accept_loss = [directory, identity] { return ForgetIncarnation(directory, identity); };
  HOTROW_ASSIGN_OR_RETURN(const bool interrupted, directory.Has(kCorruptDraft));
  if (interrupted) HOTROW_RETURN_IF_ERROR(SetStoreAside(directory, identity));

  HOTROW_ASSIGN_OR_RETURN(const bool asked, directory.Has(kRebuildNote));
  std::string cause;
  if (asked) {
    cause = directory.ReadChecked(kRebuildNote).value_or("a file is corrupt");
  } else {
    auto engine = engine::Engine::Open(options);
    if (!absl::IsDataLoss(engine.status())) return engine;
    cause = Message(engine.status());
  }
  bool withdrawn = false;
  HOTROW_RETURN_IF_ERROR(WaitForEtcd(runtime, timers, [&]() -> absl::Status {
    HOTROW_ASSIGN_OR_RETURN(withdrawn, WithdrawInEtcd(identity, map_store));
    return absl::OkStatus();
  }));
  if (withdrawn) {
    runtime.Log(fmt::format("rebuilding this node's replicas from the other nodes: {}", cause));
    HOTROW_RETURN_IF_ERROR(SetStoreAside(directory, identity));
  } else if (asked) {
    HOTROW_RETURN_IF_ERROR(directory.Delete(kRebuildNote));
  } else {
    return Error(absl::StatusCode::kDataLoss,
                 "{}; the node cannot be rebuilt, since it may have the last copy of a shard",
                 cause);
  }
  return engine::Engine::Open(options);
}

bool DeleteCorruptFiles(const std::string& directory, const ClusterMap& map,
                        std::string_view node) {
  const std::filesystem::path folder = std::filesystem::path(directory) / kCorruptFolder;
  std::error_code error;
  if (!std::filesystem::exists(folder, error)) return !error;
  const auto is_in_place = [&](const ShardRecord& record) {
    const Member* const member = record.FindMember(node);
    return !record.Targets(node) || (member != nullptr && map.IsCurrent(*member));
  };
  if (!std::ranges::all_of(map.shards, is_in_place)) return false;
  std::filesystem::remove_all(folder, error);
  return !error;
}

}  // namespace hotrow::cluster
