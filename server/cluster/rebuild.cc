#include "server/cluster/rebuild.h"

#include <algorithm>
#include <filesystem>

#include "common/logging.h"
#include "common/status.h"
#include "server/cluster/map_json.h"
#include "server/cluster/map_keeper.h"
#include "server/cluster/recovery.h"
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
  if (const absl::StatusOr<std::string> map = directory.ReadChecked(kMapNote); map.ok()) {
    HOTROW_RETURN_IF_ERROR(draft.ReplaceChecked(kMapNote, *map));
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

bool SettleCorruptFiles(const storage::Directory& directory, const ClusterMap& map,
                        std::string_view node) {
  const storage::Directory folder = directory.Child(kCorruptFolder);
  std::error_code error;
  if (!std::filesystem::exists(folder.path(), error)) return !error;
  // A shard that has left this node may have done so with a single copy, and a corrupt one.
  const auto is_whole = [&](const ShardRecord& record) {
    const auto is_in_sync = [&](std::string_view name) {
      const Member* const member = record.FindMember(name);
      return member != nullptr && map.IsCurrent(*member);
    };
    return record.Targets(node) ? is_in_sync(node) : std::ranges::all_of(record.target, is_in_sync);
  };
  if (!std::ranges::all_of(map.shards, is_whole)) return false;
  // A folder without a map may be the operator's own.
  const absl::StatusOr<MapPtr> then = DecodeMap(folder.ReadChecked(kMapNote).value_or(""));
  if (!then.ok() || MayHaveLostWritesSince(**then, map)) {
    LogWarning(fmt::format(
        "keeping {}, which may have rows that the cluster lacks: delete it if you do not need them",
        Quote(folder.path())));
    return true;
  }
  std::filesystem::remove_all(folder.path(), error);
  return !error;
}

}  // namespace hotrow::cluster
