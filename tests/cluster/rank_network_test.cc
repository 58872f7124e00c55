// Which network a job's ranks use, with a server on a host of its own.

#include <sstream>
#include <thread>

#include "tests/cluster/cluster_fixture.h"
#include "tests/cluster/private_network.h"
#include "tests/support/certificate.h"
#include "tests/support/files.h"

namespace hotrow::test {
namespace {

class ClusterRanks : public ::testing::Test {
 protected:
  void SetUp() override {
    if (const auto obstacle = PrivateNetwork::Obstacle()) GTEST_SKIP() << *obstacle;
    network_ = std::make_unique<PrivateNetwork>(3);
  }

  void StartServer(bool with_tls) {
    const Host host = network_->hosts().nodes[0];
    std::vector<std::string> flags = {"--memory", "8MiB"};
    if (with_tls) {
      const Certificate own(dir_ / "server", ("IP:" + host.ip).c_str());
      flags.insert(flags.end(), {"--tls-cert", own.cert, "--tls-key", own.key});
      ca_file_ = own.cert;
    }
    server_ = std::make_unique<ServerProcess>(dir_ / "data", flags, host);
    ASSERT_OK(Open().CreateTable("t", {.dim = 1, .optimizer = Optimizer::kSgd}));
  }

  Store Open() const { return Must(Store::Open(server_->target(), {.ca_file = ca_file_})); }

  struct Rank {
    int host = 0;
    bool insecure = false;
  };

  // Each rank checks its trainer on its own host.
  void RunJob(const std::vector<Rank>& ranks,
              const std::function<void(absl::StatusOr<Trainer>)>& check) {
    std::vector<std::jthread> threads;
    for (uint32_t rank = 0; rank < ranks.size(); ++rank) {
      threads.emplace_back([&, rank] {
        network_->Enter(ranks[rank].host);
        const Store store = Open();
        check(store.CreateTrainer({"t"}, {.device = "cpu",
                                          .rank = rank,
                                          .world_size = static_cast<uint32_t>(ranks.size()),
                                          .job = "job",
                                          .insecure = ranks[rank].insecure}));
      });
    }
  }

  static void ExpectToTrain(absl::StatusOr<Trainer> trainer) {
    ASSERT_OK(trainer);
    EXPECT_OK(trainer->Step());
    EXPECT_OK(trainer->Close());
  }

  // The ends of the open connections of this thread's host that are on 127.0.0.1.
  static int LoopbackSockets() {
    std::istringstream table(ReadFile("/proc/thread-self/net/tcp"));
    int count = 0;
    for (std::string line; std::getline(table, line);) {
      std::string number, local, remote, state;
      std::istringstream(line) >> number >> local >> remote >> state;
      count += local.starts_with("0100007F:") && state == "01" ? 1 : 0;
    }
    return count;
  }

  TempDir dir_;
  std::unique_ptr<PrivateNetwork> network_;
  std::unique_ptr<ServerProcess> server_;
  std::string ca_file_;
};

TEST_F(ClusterRanks, OfOneHostTalkOverLoopbackAndNeedNoConsent) {
  StartServer(/*with_tls=*/true);
  RunJob({{1}, {1}}, [](absl::StatusOr<Trainer> trainer) {
    EXPECT_EQ(LoopbackSockets(), 2);
    ExpectToTrain(std::move(trainer));
  });
}

TEST_F(ClusterRanks, OfSeveralHostsAllHaveToConsentIfTheStoreHasTls) {
  StartServer(/*with_tls=*/true);
  for (const bool first_consents : {false, true}) {
    RunJob({{1, first_consents}, {2}}, [](const absl::StatusOr<Trainer>& trainer) {
      EXPECT_TRUE(Fails(trainer, absl::StatusCode::kFailedPrecondition, "option insecure"));
    });
  }
  RunJob({{1, true}, {2, true}}, ExpectToTrain);
}

TEST_F(ClusterRanks, OfSeveralHostsNeedNoConsentIfItHasNone) {
  StartServer(/*with_tls=*/false);
  RunJob({{1}, {1}, {2}}, ExpectToTrain);
}

}  // namespace
}  // namespace hotrow::test
