#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sched.h>

#include <barrier>
#include <cstdlib>
#include <latch>
#include <random>
#include <thread>

#include "client/train/gloo_communicator.h"
#include "client/train/gloo_network.h"
#include "common/status.h"
#include "hotrow/interrupt.h"
#include "tests/support/stall_free_clock.h"
#include "tests/support/status_matchers.h"

namespace hotrow::test {
namespace {

using internal::Communicator;
using internal::Transfer;
using Link = absl::StatusOr<std::unique_ptr<Communicator>>;

class GlooTest : public testing::Test {
 protected:
  GlooTest() { ForgetVariables(); }
  ~GlooTest() override { ForgetVariables(); }

  static void ForgetVariables() {
    unsetenv("GLOO_SOCKET_IFNAME");
    unsetenv("MASTER_ADDR");
  }

  static Deadline Within(int seconds) { return Deadline::After(std::chrono::seconds(seconds)); }

  // Connects a thread for each rank.
  void RunRanks(uint32_t ranks, const std::function<void(uint32_t, Link)>& body) {
    std::vector<std::string> payloads(ranks);
    std::latch met(ranks);
    std::vector<std::jthread> threads;
    for (uint32_t rank = 0; rank < ranks; ++rank) {
      threads.emplace_back([&, rank] {
        const auto meet = [&](std::string_view mine) -> absl::StatusOr<std::vector<std::string>> {
          payloads[rank] = mine;
          met.arrive_and_wait();
          if (after_meeting_) HOTROW_RETURN_IF_ERROR(after_meeting_(rank));
          return payloads;
        };
        body(rank, internal::ConnectGloo({rank, ranks, "", meet}, Within(connect_seconds_)));
      });
    }
  }

  // Between ranks 0 and 1.
  static absl::Status Swap(Link& link, uint32_t rank, const std::string& out, std::string& in,
                           Deadline deadline) {
    std::vector<Transfer> transfers(2);
    transfers[1 - rank] = {out.data(), out.size(), in.data(), in.size()};
    return (*link)->AllToAll(transfers, nullptr, deadline);
  }

  std::function<absl::Status(uint32_t)> after_meeting_;
  int connect_seconds_ = 60;
};

// A third of them are empty.
std::string GlooMessage(uint32_t round, uint32_t from, uint32_t to) {
  std::mt19937 random(round * 100 + from * 10 + to);
  std::string message(random() % 3 == 0 ? 0 : random() % (1 << random() % 18), '\0');
  for (char& byte : message) byte = static_cast<char>(random());
  return message;
}

TEST_F(GlooTest, EveryRankGetsWhatEachOtherSentIt) {
  constexpr uint32_t kRanks = 4;
  RunRanks(kRanks, [&](uint32_t rank, Link link) {
    ASSERT_OK(link.status());
    for (uint32_t round = 0; round < 100; ++round) {
      std::vector<std::string> out(kRanks);
      std::vector<std::string> in(kRanks);
      std::vector<Transfer> transfers;
      for (uint32_t peer = 0; peer < kRanks; ++peer) {
        out[peer] = GlooMessage(round, rank, peer);
        in[peer].resize(GlooMessage(round, peer, rank).size());
        transfers.push_back({out[peer].data(), out[peer].size(), in[peer].data(), in[peer].size()});
      }
      ASSERT_OK((*link)->AllToAll(transfers, nullptr, Within(60)));
      for (uint32_t peer = 0; peer < kRanks; ++peer) {
        ASSERT_TRUE(peer == rank || in[peer] == GlooMessage(round, peer, rank));
      }
    }
  });
}

TEST_F(GlooTest, ARankThatFinishesFirstDoesNotFailTheLastTransfer) {
  for (int attempt = 0; attempt < 20; ++attempt) {
    const std::string sent(size_t{1} << (attempt + 4), 'x');
    RunRanks(2, [&](uint32_t rank, Link link) {
      ASSERT_OK(link.status());
      std::string in(rank == 0 ? 0 : sent.size(), '\0');
      ASSERT_OK(Swap(link, rank, rank == 0 ? sent : "", in, Within(60)));
      EXPECT_TRUE(rank == 0 || in == sent);
    });
  }
}

// The other's deadline passes before, in or after the middle of the transfer.
TEST_F(GlooTest, ARankThatHangsUpIsNamedWithoutWaitingForTheDeadline) {
  const std::string large(32 << 20, 'x');
  for (const int patience_ms : {-1, 0, 2, 5}) {
    std::barrier<> ready(2);
    RunRanks(2, [&](uint32_t rank, Link link) {
      ASSERT_OK(link.status());
      std::string in(large.size(), '\0');
      ready.arrive_and_wait();
      if (rank == 1) {
        const Deadline soon = Deadline::After(std::chrono::milliseconds(patience_ms));
        if (patience_ms >= 0) Swap(link, rank, large, in, soon).IgnoreError();
        return;
      }
      absl::Status status;
      while (status.ok()) status = Swap(link, rank, large, in, Within(60));
      EXPECT_TRUE(Fails(status, absl::StatusCode::kUnavailable, "rank 1 has died"));
    });
  }
}

TEST_F(GlooTest, AStalledRankIsNamedAtTheDeadline) {
  std::latch failed(1);
  RunRanks(2, [&](uint32_t rank, Link link) {
    ASSERT_OK(link.status());
    if (rank == 1) return failed.wait();
    std::string in(8, '\0');
    EXPECT_TRUE(Fails(Swap(link, rank, "", in, Deadline::After(std::chrono::milliseconds(200))),
                      absl::StatusCode::kDeadlineExceeded, "waiting for rank 1"));
    failed.count_down();
  });
}

TEST_F(GlooTest, ALongWaitSurvivesQuestionsAboutAnInterruptAndEndsAtOne) {
  std::latch asked_twice(1);
  std::latch failed(1);
  RunRanks(2, [&](uint32_t rank, Link link) {
    ASSERT_OK(link.status());
    std::string in(rank == 0 ? 4 : 0, '\0');
    if (rank == 1) {
      asked_twice.wait();
      EXPECT_OK(Swap(link, rank, "late", in, Within(3600)));
      return failed.wait();
    }
    int questions = 0;
    bool stop = false;
    const InterruptScope scope([&] {
      if (++questions == 2) asked_twice.count_down();
      return stop;
    });
    EXPECT_OK(Swap(link, rank, "", in, Within(3600)));
    EXPECT_EQ(in, "late");
    stop = true;
    EXPECT_TRUE(Fails(Swap(link, rank, "", in, Within(3600)), absl::StatusCode::kDeadlineExceeded,
                      "waiting for rank 1"));
    failed.count_down();
  });
}

TEST_F(GlooTest, SizesThatDisagreeGiveAnErrorAndOverrunNothing) {
  RunRanks(2, [&](uint32_t rank, Link link) {
    ASSERT_OK(link.status());
    std::string in(8, '\0');
    EXPECT_FALSE(
        Swap(link, rank, std::string(64, 'x'), in, Deadline::After(std::chrono::milliseconds(200)))
            .ok());
    EXPECT_EQ(in, std::string(8, '\0'));
  });
}

// Which of two ranks listens depends on their ports.
TEST_F(GlooTest, ARankThatDiesAfterTheMeetingIsNamed) {
  const StallFreeClock clock;
  connect_seconds_ = 1;
  after_meeting_ = [](uint32_t rank) {
    return rank == 1 ? absl::CancelledError("gone") : absl::OkStatus();
  };
  for (int attempt = 0; attempt < 3; ++attempt) {
    RunRanks(2, [&](uint32_t rank, Link link) {
      if (rank == 1) return;
      std::string in(8, '\0');
      const absl::Status status = link.ok() ? Swap(link, rank, "", in, Within(60)) : link.status();
      EXPECT_THAT(std::string(status.message()), testing::HasSubstr("rank 1"));
    });
  }
}

TEST_F(GlooTest, TheOthersHearWhyARankCannotListen) {
  setenv("GLOO_SOCKET_IFNAME", "nosuch0", 1);
  std::string card;
  const auto tell = [&](std::string_view mine) { return std::vector(2, card = mine); };
  EXPECT_TRUE(Fails(internal::ConnectGloo({1, 2, "", tell}, Within(60)).status(),
                    absl::StatusCode::kInvalidArgument, "names \"nosuch0\""));
  ForgetVariables();
  const auto hear = [&](std::string_view mine) { return std::vector{std::string(mine), card}; };
  EXPECT_TRUE(Fails(internal::ConnectGloo({0, 2, "", hear}, Within(60)).status(),
                    absl::StatusCode::kFailedPrecondition,
                    "rank 1 cannot connect to the others: GLOO_SOCKET_IFNAME"));
}

TEST_F(GlooTest, ALocalStoreOrAnInterfaceNameChoosesLoopback) {
  for (const char* const host : {"", "localhost", "127.0.0.2"}) {
    EXPECT_EQ(Must(internal::ChooseRankNetwork(host, Within(60))).ip, "127.0.0.1");
  }
  setenv("GLOO_SOCKET_IFNAME", "lo,nosuch0", 1);
  EXPECT_TRUE(Must(internal::ChooseRankNetwork("not a host", Within(60))).is_loopback);
}

TEST_F(GlooTest, ALaunchersLoopbackAddressDiffersFromHostToHost) {
  for (const auto& [host, shared] : {std::pair("127.0.0.1", false), std::pair("localhost", false),
                                     std::pair("::1", false), std::pair("node-0", true)}) {
    setenv("MASTER_ADDR", host, 1);
    std::string beside, elsewhere;
    std::jthread([&] {
      beside = internal::LauncherAddress();
      if (unshare(CLONE_NEWNET) == 0) elsewhere = internal::LauncherAddress();
    }).join();
    if (elsewhere.empty()) GTEST_SKIP() << "network namespaces cannot be made here";
    EXPECT_EQ(beside, internal::LauncherAddress());
    EXPECT_EQ(beside == elsewhere, shared) << host;
  }
}

}  // namespace
}  // namespace hotrow::test
