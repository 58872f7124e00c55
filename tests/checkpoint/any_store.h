#ifndef HOTROW_TESTS_CHECKPOINT_ANY_STORE_H_
#define HOTROW_TESTS_CHECKPOINT_ANY_STORE_H_

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tests/client/test_store.h"
#include "tests/cluster/cluster_checks.h"
#include "tests/support/files.h"
#include "tests/support/local_cluster.h"
#include "tests/support/stall_free_clock.h"

namespace hotrow::test {

// A directory, a `hotrow serve` process or a cluster of three, by the name of the kind.
class Deployment {
 public:
  explicit Deployment(const std::string& kind, std::vector<std::string> flags = {}) {
    std::filesystem::create_directory(path_);
    flags.insert(flags.end(), {"--memory", "8MiB"});
    if (kind == "Server") server_ = std::make_unique<ServerProcess>(path_, flags);
    if (kind != "Cluster") return;
    flags.insert(flags.end(), {"--shards", "6"});
    cluster_ = std::make_unique<LocalCluster>(path_, 3, flags);
    AwaitRest(OpenPatiently(cluster_->target()));
  }

  std::string target() const {
    return cluster_ ? cluster_->target() : server_ ? server_->target() : path_;
  }
  const std::string& path() const { return path_; }
  // The server, or one of the nodes.
  ServerProcess& server(int node = 0) { return cluster_ ? cluster_->node(node) : *server_; }
  LocalCluster& cluster() { return *cluster_; }

  // All of its servers at once, if it has any.
  void KillAndRestart() {
    const int servers = cluster_ ? cluster_->size() : server_ ? 1 : 0;
    for (int i = 0; i < servers; ++i) server(i).Kill();
    for (int i = 0; i < servers; ++i) server(i).Start();
  }

 private:
  const StallFreeClock stall_free_clock_;
  const TempDir directory_;
  const std::string path_ = directory_ / "store";  // A server keeps checkpoints beside it.
  std::unique_ptr<ServerProcess> server_;
  std::unique_ptr<LocalCluster> cluster_;
};

#define HOTROW_ON_STORES(suite, ...)                                \
  INSTANTIATE_TEST_SUITE_P(, suite, ::testing::Values(__VA_ARGS__), \
                           [](const auto& param_info) { return param_info.param; })

}  // namespace hotrow::test

#endif  // HOTROW_TESTS_CHECKPOINT_ANY_STORE_H_
