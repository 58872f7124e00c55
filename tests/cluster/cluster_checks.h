// Waits and checks for tests of running clusters. A wait that runs out throws.

#ifndef HOTROW_TESTS_CLUSTER_CLUSTER_CHECKS_H_
#define HOTROW_TESTS_CLUSTER_CLUSTER_CHECKS_H_

#include <functional>
#include <string>
#include <vector>

#include "hotrow/store.h"
#include "tests/support/eventually.h"

namespace hotrow::test {

// Longer than anything takes on a busy machine.
inline constexpr Seconds kAmpleTime{60};

Store OpenPatiently(const std::string& target);

// The first status that meets the condition.
ClusterStatus AwaitStatus(const Store& store, const std::string& what,
                          const std::function<bool(const ClusterStatus&)>& condition);
ClusterStatus AwaitHealth(const Store& store);
// Healthy, and with every shard where it should be.
ClusterStatus AwaitRest(const Store& store);
ClusterStatus AwaitProblem(const Store& store, const std::string& text);

NodeStatus NodeNamed(const ClusterStatus& status, const std::string& name);

// The lowest key whose shard has the node as its primary.
Key KeyLedBy(const ClusterStatus& status, const std::string& node);
// 0 to `count` - 1.
std::vector<Key> FirstKeys(size_t count);

// Waits for rest. Every shard must then have been compared with a replica.
void ExpectReplicasAgree(const Store& store);

}  // namespace hotrow::test

#endif  // HOTROW_TESTS_CLUSTER_CLUSTER_CHECKS_H_
