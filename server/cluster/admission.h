// Whether a node may join a cluster. Nothing here changes the directory or the map.

#ifndef HOTROW_SERVER_CLUSTER_ADMISSION_H_
#define HOTROW_SERVER_CLUSTER_ADMISSION_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "server/cluster/node_state.h"

namespace hotrow::cluster {

// The identity of a directory that may or may not be in the map yet.
inline constexpr std::string_view kJoiningNote = "JOINING";

// Who a directory is, and whether its log can be trusted.
struct Identity {
  std::string cluster;
  uint64_t cluster_id = 0;
  Member member;  // Of incarnation 0 if it has never tried to join under these names.
  uint64_t run = 0;
  uint64_t boot_id = 0;           // Of the kernel that it last ran on.
  bool synced = false;            // It ran with `sync`, or stopped cleanly.
  bool complete_at_stop = false;  // It stopped cleanly, and knew that it lacked no write.
  bool is_member = false;         // It is from the note of a node, and not kJoiningNote.
};

std::string EncodeIdentity(const Identity& identity);

// Refuses the directory of another node.
absl::StatusOr<Identity> ReadIdentity(
    const ClusterOptions& options,
    absl::FunctionRef<absl::StatusOr<std::optional<std::string>>(std::string_view)> read_note);

// What a directory brings along. It need not be open for this to be known.
struct Applicant {
  Identity identity;
  std::optional<uint32_t> shards;  // Unset if any number will do.
  bool has_data = false;
  bool is_running = false;  // As `identity`, so that it may be the one that answers under its name.
};

// Fails with FailedPrecondition, and the reason, if the node may not join `map`, or with a null
// `map` found a cluster. It may ask the node that has the name whether it is running.
absl::Status CheckAdmission(const NodeSettings& settings, const Applicant& applicant,
                            const ClusterMap* map, Transport& transport);

// A node with the wrong certificate or token would take the others for dead, and take their shards.
absl::Status CheckSomeNodeAccepts(const Member& self, const ClusterMap& map, Transport& transport);

// Whether `self` is a member of a shard in `map` and has less of it than was committed.
bool LacksCommittedEntries(const engine::ReplicaStore& store, const Member& self,
                           const ClusterMap& map);

// Those of a cluster that this node founds.
ClusterSettings SettingsOfNewCluster(const NodeSettings& settings, uint32_t shards);

// Repeats `attempt` while it fails with Unavailable, for as long as a node waits for etcd.
absl::Status WaitForEtcd(Runtime& runtime, const Timers& timers,
                         absl::FunctionRef<absl::Status()> attempt);

}  // namespace hotrow::cluster

#endif  // HOTROW_SERVER_CLUSTER_ADMISSION_H_
