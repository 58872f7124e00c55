// Clients count while the cluster's processes and its network fail.
//
// Each test brings about each of its faults once, in an order and on nodes that HOTROW_CHAOS_SEED
// picks, and then goes on drawing faults until HOTROW_CHAOS_SECONDS have passed.

#include <algorithm>
#include <csignal>
#include <future>
#include <numeric>

#include "common/deadline.h"
#include "tests/cluster/cluster_fixture.h"
#include "tests/cluster/counting_load.h"
#include "tests/cluster/private_network.h"

namespace hotrow::test {
namespace {

uint64_t NumberFromEnvironment(const char* name, uint64_t otherwise) {
  const char* const text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : otherwise;
}

class Chaos : public ClusterFixture {
 protected:
  struct Fault {
    std::string name;
    std::function<void(int victim)> run;  // Brings it about, and ends it.
  };

  // Several times what the nodes' memory holds.
  static constexpr size_t kRows = 40'000;

  void Endure(std::vector<Fault> faults) {
    const uint64_t seed = NumberFromEnvironment("HOTROW_CHAOS_SEED", 1);
    const Deadline end =
        Deadline::After(std::chrono::seconds(NumberFromEnvironment("HOTROW_CHAOS_SECONDS", 0)));
    random_.seed(seed);
    members_.resize(local_->size());
    std::iota(members_.begin(), members_.end(), 0);
    load_ = std::make_unique<CountingLoad>(local_->target(), kRows, seed);
    for (size_t i = 0; (i < faults.size() || !end.expired()) && !HasFailure(); ++i) {
      if (i % faults.size() == 0) std::shuffle(faults.begin(), faults.end(), random_);
      const Fault& fault = faults[i % faults.size()];
      const int victim = members_[random_() % members_.size()];
      std::cout << "seed " << seed << ", " << NameOf(victim) << ": " << fault.name << std::endl;
      fault.run(victim);
      load_->AwaitProgress();
      // Not rest: the next fault may meet shards that are changing hands.
      AwaitHealth(store());
    }
    load_->Finish();
    EXPECT_GT(Must(store().GetStatus()).hits.ssd, 0U);
  }

  int AnotherThan(int victim) {
    for (;;) {
      const int other = members_[random_() % members_.size()];
      if (other != victim) return other;
    }
  }

  // Varies the moment at which a fault strikes or ends. Any is as good for the outcome.
  void Linger(int most_ms) {
    std::this_thread::sleep_for(std::chrono::milliseconds(random_() % most_ms));
  }

  void Kill(int victim) {
    node(victim).Kill();
    load_->AwaitProgress();
    node(victim).Start();
  }

  void Bounce(int victim) {
    node(victim).Kill();
    node(victim).Start();
  }

  void Freeze(int victim) {
    node(victim).process().Stop();
    load_->AwaitProgress();
    node(victim).process().Signal(SIGCONT);
  }

  void Terminate(int victim) {
    EXPECT_EQ(node(victim).Terminate(), 0);
    load_->AwaitProgress();
    node(victim).Start();
  }

  void KillAll(int /*victim*/) {
    for (const int member : members_) node(member).Kill();
    for (const int member : members_) node(member).Start();
  }

  void KillWithEtcd(int victim) {
    local_->etcd().Kill();
    Linger(300);
    node(victim).Kill();
    Linger(300);
    local_->etcd().Start();
    node(victim).Start();
  }

  void Replace(int victim) {
    members_.push_back(local_->AddNode());
    auto rebalance = std::async(std::launch::async, [&] { return cluster().Rebalance(); });
    Linger(300);
    Bounce(members_[random_() % members_.size()]);
    EXPECT_OK(rebalance.get());
    EXPECT_OK(cluster().Drain(NameOf(victim)));
    EXPECT_OK(cluster().Remove(NameOf(victim)));
    EXPECT_EQ(node(victim).Terminate(), 0);
    std::erase(members_, victim);
  }

  std::vector<Fault> ProcessFaults() {
    return {{"killed until the others have taken over", std::bind_front(&Chaos::Kill, this)},
            {"killed and started at once", std::bind_front(&Chaos::Bounce, this)},
            {"frozen until the others have taken over", std::bind_front(&Chaos::Freeze, this)},
            {"stopped cleanly", std::bind_front(&Chaos::Terminate, this)},
            {"killed with all the others", std::bind_front(&Chaos::KillAll, this)},
            {"killed while etcd is down", std::bind_front(&Chaos::KillWithEtcd, this)},
            {"replaced by a new node", std::bind_front(&Chaos::Replace, this)}};
  }

  std::mt19937_64 random_;
  std::vector<int> members_;
  std::unique_ptr<CountingLoad> load_;
};

TEST_F(Chaos, CountsAreRightWithTwoReplicas) {
  Start(3, {"--replicas", "2"}, "4MiB");
  Endure(ProcessFaults());
}

TEST_F(Chaos, CountsAreRightWithThreeSyncedReplicasOfWhichTwoAreNeeded) {
  Start(3, {"--replicas", "3", "--min-copies", "2", "--durability", "sync"}, "4MiB");
  Endure(ProcessFaults());
}

class Partitions : public Chaos {
 protected:
  static constexpr int kHosts = 3;

  void SetUp() override {
    if (const std::optional<std::string> obstacle = PrivateNetwork::Obstacle()) {
      GTEST_SKIP() << "partitions need root, ip and nsenter: " << *obstacle;
    }
    network_ = std::make_unique<PrivateNetwork>(kHosts);
    Start(kHosts, {}, "4MiB", network_->hosts());
  }

  // The cluster must serve again while the cut lasts.
  Fault Cut(std::string name, std::function<void(int victim)> cut) {
    return {std::move(name), [this, cut = std::move(cut)](int victim) {
              cut(victim);
              load_->AwaitProgress();
              network_->Heal();
            }};
  }

  void CutFromCluster(int victim) const {
    network_->Drop(victim, PrivateNetwork::kEtcd);
    network_->CutFromPeers(victim);
  }

  std::unique_ptr<PrivateNetwork> network_;
};

TEST_F(Partitions, CountsAreRight) {
  Endure(
      {Cut("cut off from everything",
           [&](int victim) {
             network_->Drop(victim, PrivateNetwork::kClients);
             CutFromCluster(victim);
           }),
       Cut("cut off from all but the clients", [&](int victim) { CutFromCluster(victim); }),
       Cut("cut off from its peers", [&](int victim) { network_->CutFromPeers(victim); }),
       Cut("unheard by one peer", [&](int victim) { network_->Drop(victim, AnotherThan(victim)); }),
       Cut("cut off from etcd",
           [&](int victim) { network_->Drop(victim, PrivateNetwork::kEtcd); })});
}

// The client is on the primary's side of the cut, so it can learn of no other.
TEST_F(Partitions, APrimaryThatIsCutOffGivesNoStaleRowAndTakesNoWrite) {
  const Table table = Must(store().CreateTable("t", {.dim = 1, .init = Init::kZeros}));
  const std::vector<Key> key = {KeyLedBy(AwaitRest(store()), NameOf(0))};
  const auto on_its_side = [&](auto work) {
    return std::async(std::launch::async, [&, work] {
      network_->Enter(0);
      return work();
    });
  };
  const Table near =
      on_its_side([&] { return Must(OpenPatiently(node(0).target()).GetTable("t")); }).get();
  ASSERT_OK(on_its_side([&] { return near.Assign(key, std::vector{1.F}); }).get());

  CutFromCluster(0);
  auto write = std::async(std::launch::async, [&] { return table.Assign(key, std::vector{2.F}); });
  on_its_side([&] {
    for (int reads_after = 0; reads_after < 10;) {
      const bool replaced =
          write.wait_for(std::chrono::milliseconds(5)) == std::future_status::ready;
      const absl::StatusOr<std::vector<float>> row = near.Lookup(key, {.timeout = Seconds(0.05)});
      EXPECT_FALSE(replaced && row.ok()) << "it gave " << row->front();
      reads_after += replaced ? 1 : 0;
    }
    EXPECT_FALSE(near.Assign(key, std::vector{3.F}, {.timeout = Seconds(0.3)}).ok());
  }).get();
  EXPECT_OK(write.get());

  network_->Heal();
  ExpectReplicasAgree(store());
  EXPECT_EQ(on_its_side([&] { return Must(near.Lookup(key)); }).get(), std::vector{2.F});
}

}  // namespace
}  // namespace hotrow::test
