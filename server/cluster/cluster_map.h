#ifndef HOTROW_SERVER_CLUSTER_CLUSTER_MAP_H_
#define HOTROW_SERVER_CLUSTER_CLUSTER_MAP_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/catalog.h"
#include "hotrow/durability.h"
#include "hotrow/table_spec.h"
#include "server/storage/position.h"

namespace hotrow::cluster {

using storage::Epoch;
using storage::Position;
using storage::Shard;

// Names one unbroken life of a node's data. A node that may have lost anything that it had logged
// draws a new one, at random.
enum class Incarnation : uint64_t {};

struct Member {
  std::string node;
  Incarnation incarnation{};

  bool operator==(const Member&) const = default;
};

struct ShardRecord {
  Epoch epoch{};          // Every change to this record raises it.
  Epoch primary_since{};  // The epoch that made the primary one.
  // The copies that hold every committed write, the primary first. Never empty.
  std::vector<Member> members;

  // The nodes that should hold the shard, the preferred primary first. Never empty. The primary
  // works towards it, at this rate if it is not 0.
  std::vector<std::string> target;
  uint64_t copy_bytes_per_s = 0;

  // Entries up to this had been committed when the record last changed, so every member has them.
  storage::Sequence committed{};

  bool operator==(const ShardRecord&) const = default;

  const Member& primary() const { return members.front(); }
  const Member* FindMember(std::string_view node) const;
  bool Targets(std::string_view node) const;
};

struct NodeRecord {
  std::string address;  // HOST:PORT, for clients and other nodes.
  std::string zone;     // Empty: a zone of its own.
  double weight = 1;
  Incarnation incarnation{};
  uint64_t run = 0;  // Counts the node's starts, which shows a directory restored from a copy.
  bool draining = false;

  bool operator==(const NodeRecord&) const = default;
};

inline constexpr uint32_t kDefaultReplicas = 3;
constexpr uint32_t DefaultMinCopies(uint32_t replicas) { return replicas > 1 ? replicas - 1 : 1; }

// What every node must agree on. It is fixed when the cluster is created, but for the numbers that
// were left to follow its size.
struct ClusterSettings {
  uint32_t shards = 0;
  uint32_t replicas = kDefaultReplicas;
  uint32_t min_copies = 1;
  Durability durability = Durability::kLog;
  bool replicas_follow_nodes = false;
  bool min_copies_follow_nodes = false;  // Only if the replicas do.

  bool operator==(const ClusterSettings&) const = default;
};

// All that etcd holds for one cluster.
struct ClusterMap {
  uint64_t id = 0;       // Random. It tells apart clusters that have had the same name.
  uint64_t version = 0;  // Every swap raises it.
  ClusterSettings settings;
  std::map<std::string, NodeRecord, std::less<>> nodes;
  std::vector<ShardRecord> shards;

  uint64_t tables_version = 0;  // The version that last changed `tables` or `notes`.
  uint64_t next_generation = 0;
  // Sorted by name, and shared between versions. Never null.
  std::shared_ptr<const std::vector<TableInfo>> tables = std::make_shared<std::vector<TableInfo>>();
  std::shared_ptr<const CatalogNotes> notes = std::make_shared<CatalogNotes>();  // Likewise.

  // By node, the last version that it made. If etcd goes back and is changed again, its versions
  // may pass those that were lost, but these do not.
  std::map<std::string, uint64_t, std::less<>> last_changes;
  // A node has seen a later map that etcd has lost, so nobody may use this one.
  bool abandoned = false;
  // Two histories may have used the epochs below this, so equal positions there prove nothing.
  Epoch forked_below{};

  const ShardRecord& operator[](Shard shard) const { return shards[IndexOf(shard)]; }

  // Whether `member` is the incarnation that its node last registered.
  bool IsCurrent(const Member& member) const;
  // 0 if there has been none.
  uint64_t LastChangeBy(std::string_view node) const;

  // Brings the settings that follow the nodes up to date. Returns whether they have changed.
  bool FitSettingsToNodes();
};

using MapPtr = std::shared_ptr<const ClusterMap>;

}  // namespace hotrow::cluster

#endif  // HOTROW_SERVER_CLUSTER_CLUSTER_MAP_H_
