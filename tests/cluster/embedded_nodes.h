#ifndef HOTROW_TESTS_CLUSTER_EMBEDDED_NODES_H_
#define HOTROW_TESTS_CLUSTER_EMBEDDED_NODES_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "server/cluster/etcd_map_store.h"
#include "server/service/server.h"
#include "tests/support/local_cluster.h"
#include "tests/support/stall_free_clock.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace hotrow::test {

// Nodes that run in this process, on a real etcd. They keep their ports. The cluster keeps `count`
// replicas, so a node that joins later gets none before a rebalance. Errors throw.
class EmbeddedNodes {
 public:
  explicit EmbeddedNodes(int count, Durability durability = Durability::kLog,
                         std::function<uint64_t()> wall_clock_ms = nullptr)
      : replicas_(count), durability_(durability), wall_clock_ms_(std::move(wall_clock_ms)) {
    for (int i = 0; i < count; ++i) Start(i);
  }

  // A node that is down, or the next new one.
  void Start(size_t index) {
    if (index == nodes_.size()) nodes_.emplace_back();
    Node& node = nodes_.at(index);
    const std::string name = LocalCluster::NameOf(static_cast<int>(index));
    node.server = Must(
        service::Server::Start({.engine = {.directory = dir_ / name,
                                           .memory_bytes = 8 * kMiB,
                                           .durability = durability_,
                                           .shards = 8,
                                           .boot_id = boot_id_,
                                           .wall_clock_ms = wall_clock_ms_},
                                .listen = node.address,
                                .cluster = cluster::ClusterOptions{.etcd = {etcd_.url()},
                                                                   .cluster = LocalCluster::kName,
                                                                   .node = name,
                                                                   .replicas = replicas_},
                                .open_map_store = [](const auto& urls, const auto& name) {
                                  return cluster::OpenEtcdMapStore(urls, name);
                                }}));
    node.address = node.server->address();
  }

  absl::Status Stop(size_t index) { return std::exchange(nodes_.at(index).server, {})->Stop(); }

  // All crash, and start again as if their machines had been restarted.
  void CyclePower() {
    // So that none sees another go, and carries on without it.
    etcd_.Kill();
    for (Node& node : nodes_) node.server.reset();
    etcd_.Start();
    ++boot_id_;
    for (size_t i = 0; i < nodes_.size(); ++i) Start(i);
  }

  const Address& address(size_t index) const { return nodes_.at(index).address; }
  std::string target() const { return "hotrow://" + address(0).ToString(); }

  cluster::MapPtr LoadMap() const {
    return Must(cluster::OpenEtcdMapStore({etcd_.url()}, LocalCluster::kName)->Load());
  }

 private:
  struct Node {
    Address address = {"127.0.0.1", 0};
    std::unique_ptr<service::Server> server;
  };

  const StallFreeClock stall_free_clock_;
  const uint32_t replicas_;
  const Durability durability_;
  const std::function<uint64_t()> wall_clock_ms_;
  const TempDir dir_;
  EtcdProcess etcd_{dir_ / "etcd"};
  uint64_t boot_id_ = 1;
  std::vector<Node> nodes_;
};

}  // namespace hotrow::test

#endif  // HOTROW_TESTS_CLUSTER_EMBEDDED_NODES_H_
