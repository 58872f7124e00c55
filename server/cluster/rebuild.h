// How a node whose files are damaged gets its replicas anew from the other nodes.
//
// One corrupt table file holds rows of many shards, and stops RocksDB's merges for good, so the
// whole store is replaced. The node first leaves every shard in one change of the map, which keeps
// two such nodes from each counting on the other. Its files may still become the best copy that is
// left, so they are kept until the shards are whole again.

#ifndef HOTROW_SERVER_CLUSTER_REBUILD_H_
#define HOTROW_SERVER_CLUSTER_REBUILD_H_

#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "server/cluster/admission.h"
#include "server/engine/engine.h"
#include "server/storage/directory.h"

namespace hotrow::cluster {

// Asks the next start to rebuild the store, and has the reason.
inline constexpr std::string_view kRebuildNote = "REBUILD";

// Takes `node` out of the members of all shards, if each that it has or should have has another
// member that `can_stand_in`. Otherwise it changes nothing, and returns false.
bool Withdraw(std::string_view node, absl::FunctionRef<bool(const Member&)> can_stand_in,
              ClusterMap& map);

// Opens the directory of a node that has been admitted. If its log has lost records, the node gets
// a new incarnation. If the store is corrupt and the node can withdraw, it gets an empty store too.
absl::StatusOr<std::unique_ptr<engine::LocalEngine>> OpenNodeDirectory(
    engine::EngineOptions options, const storage::Directory& directory, const Identity& identity,
    const Timers& timers, Runtime& runtime, MapStore& map_store);

// Deletes the files that a rebuild has set aside, once `node` has all its replicas and the other
// shards have all of theirs. If writes may have been lost meanwhile, it leaves the files to the
// operator. Returns false if it is to be called again.
bool SettleCorruptFiles(const storage::Directory& directory, const ClusterMap& map,
                        std::string_view node);

}  // namespace hotrow::cluster

#endif  // HOTROW_SERVER_CLUSTER_REBUILD_H_
