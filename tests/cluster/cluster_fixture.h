#ifndef HOTROW_TESTS_CLUSTER_CLUSTER_FIXTURE_H_
#define HOTROW_TESTS_CLUSTER_CLUSTER_FIXTURE_H_

#include <iostream>
#include <memory>

#include "tests/cli/run_hotrow.h"
#include "tests/cluster/cluster_checks.h"
#include "tests/support/local_cluster.h"
#include "tests/support/stall_free_clock.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace hotrow::test {

// A LocalCluster and a client of it. They go by a StallFreeClock, so a node that is starved is not
// taken for dead. A test that fails shows the logs of the nodes' last runs.
class ClusterFixture : public ::testing::Test {
 protected:
  static constexpr uint32_t kShards = 12;
  // For --test-timers, in a test that waits for a node to give up on a disk. The lag limit stays at
  // twice the silence limit.
  static constexpr char kHastyTimers[] = "lag_limit=4,disk_limit=12";
  // For a test in which no node may give up on another.
  static constexpr char kPatientTimers[] = "silence_limit=600,lag_limit=600,disk_limit=600";

  // Returns when the cluster is at rest.
  ClusterStatus Start(int nodes, Words flags = {}, const std::string& memory = "8MiB",
                      ClusterHosts hosts = {}) {
    flags.insert(flags.end(), {"--shards", std::to_string(kShards), "--memory", memory});
    local_ = std::make_unique<LocalCluster>(dir_.path(), nodes, std::move(flags), std::move(hosts));
    store_ = std::make_unique<Store>(OpenPatiently(local_->target()));
    return AwaitRest(store());
  }

  void TearDown() override {
    for (int i = 0; HasFailure() && local_ != nullptr && i < local_->size(); ++i) {
      if (node(i).started()) std::cerr << "== " << NameOf(i) << '\n' << node(i).process().err();
    }
  }

  static std::string NameOf(int index) { return LocalCluster::NameOf(index); }
  ServerProcess& node(int index) { return local_->node(index); }
  const Store& store() const { return *store_; }
  Cluster cluster() const { return Must(store_->GetCluster()); }
  Outcome Hotrow(Words words) const { return RunHotrow(local_->target(), std::move(words)); }

  const StallFreeClock stall_free_clock_;
  TempDir dir_;
  std::unique_ptr<LocalCluster> local_;
  std::unique_ptr<Store> store_;
};

}  // namespace hotrow::test

#endif  // HOTROW_TESTS_CLUSTER_CLUSTER_FIXTURE_H_
