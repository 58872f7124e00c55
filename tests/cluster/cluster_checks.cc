#include "tests/cluster/cluster_checks.h"

#include <algorithm>
#include <numeric>

#include "common/key_hash.h"
#include "tests/support/status_matchers.h"

namespace hotrow::test {
namespace {

std::string DescribeCluster(const ClusterStatus& status) {
  std::string text;
  for (const Finding& problem : status.problems) text += problem.what + "\n";
  for (const ShardStatus& shard : status.shards) {
    text += "shard " + std::to_string(shard.shard) + (shard.serving ? "" : ", down") +
            (shard.moving ? ", moving:" : ":");
    for (const ReplicaStatus& replica : shard.replicas) {
      text += replica.in_sync ? " " + replica.node : " (" + replica.node + ")";
    }
    text += "\n";
  }
  return text;
}

}  // namespace

Store OpenPatiently(const std::string& target) {
  return Must(Store::Open(target, {.timeout = kAmpleTime, .wait_for_server = true}));
}

ClusterStatus AwaitStatus(const Store& store, const std::string& what,
                          const std::function<bool(const ClusterStatus&)>& condition) {
  ClusterStatus status;
  const bool met = Eventually([&] {
    status = Must(store.GetStatus()).cluster.value_or(ClusterStatus{});
    return !status.name.empty() && condition(status);
  });
  if (!met)
    throw std::runtime_error("waited in vain for " + what + ":\n" + DescribeCluster(status));
  return status;
}

ClusterStatus AwaitHealth(const Store& store) {
  return AwaitStatus(store, "health", [](const auto& status) { return status.problems.empty(); });
}

ClusterStatus AwaitRest(const Store& store) {
  return AwaitStatus(store, "rest", [](const ClusterStatus& status) {
    return status.problems.empty() &&
           std::none_of(status.shards.begin(), status.shards.end(),
                        [](const ShardStatus& shard) { return shard.moving; });
  });
}

ClusterStatus AwaitProblem(const Store& store, const std::string& text) {
  return AwaitStatus(store, "the problem \"" + text + "\"", [&](const ClusterStatus& status) {
    return std::any_of(status.problems.begin(), status.problems.end(), [&](const Finding& problem) {
      return (problem.what + "; " + problem.remedy).find(text) != std::string::npos;
    });
  });
}

NodeStatus NodeNamed(const ClusterStatus& status, const std::string& name) {
  for (const NodeStatus& node : status.nodes) {
    if (node.name == name) return node;
  }
  throw std::runtime_error("the cluster has no " + name);
}

Key KeyLedBy(const ClusterStatus& status, const std::string& node) {
  for (Key key = 0; key < 100 * status.shards.size(); ++key) {
    const uint32_t shard = ShardOfHash(HashKey(key), status.shards.size());
    if (status.shards[shard].replicas.front().node == node) return key;
  }
  throw std::runtime_error(node + " leads no shard");
}

std::vector<Key> FirstKeys(size_t count) {
  std::vector<Key> keys(count);
  std::iota(keys.begin(), keys.end(), 0);
  return keys;
}

void ExpectReplicasAgree(const Store& store) {
  AwaitRest(store);
  const VerifyResult result = Must(Must(store.GetCluster()).Verify());
  for (const ReplicaMismatch& mismatch : result.mismatches) {
    ADD_FAILURE() << "shard " << mismatch.shard << " differs between " << mismatch.primary
                  << " and " << mismatch.node << ", in table \"" << mismatch.table << '"';
  }
  EXPECT_EQ(result.shards_done, result.shards);
  EXPECT_EQ(result.single_copy_shards.size(), 0U);
}

}  // namespace hotrow::test
