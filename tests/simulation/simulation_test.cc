// HOTROW_SEEDS=10000 runs more seeds, and HOTROW_SEED=N traces one.

#include "tests/simulation/simulation.h"

#include <gtest/gtest.h>

#include <cstdlib>

namespace hotrow::simulation {
namespace {

using cluster::Safeguards;

uint64_t FromEnvironment(const char* name, uint64_t otherwise) {
  const char* const text = getenv(name);
  return text != nullptr ? std::stoull(text) : otherwise;
}

TEST(Simulation, NoWriteIsLostOrDoubledAndNoReadIsStale) {
  const uint64_t traced = FromEnvironment("HOTROW_SEED", 0);
  const uint64_t seeds = traced != 0 ? 1 : FromEnvironment("HOTROW_SEEDS", 300);
  uint64_t writes = 0;
  uint64_t reads = 0;
  uint64_t leased_writes = 0;
  uint64_t leases_lost = 0;
  uint64_t short_returns = 0;
  uint64_t accepted_loss = 0;
  for (uint64_t i = 1; i <= seeds; ++i) {
    const uint64_t seed = traced != 0 ? traced : i;
    const Result result = Simulate(seed, {.with_jobs = true, .traces = traced != 0});
    EXPECT_TRUE(result.violations.empty()) << "seed " << seed << ": " << result.violations.front();
    EXPECT_EQ(result.stuck, "") << "seed " << seed;
    writes += result.writes;
    reads += result.reads;
    leased_writes += result.leased_writes;
    leases_lost += result.leases_lost;
    short_returns += result.short_returns;
    accepted_loss += result.accepted_loss ? 1 : 0;
  }
  std::cout << seeds << " seeds, " << writes << " writes, " << reads << " reads, " << short_returns
            << " short returns; " << accepted_loss << " ended with an operator accepting loss\n";
  if (traced != 0) return;
  // A cluster that is always down, or always forgiven, would pass all of the above.
  EXPECT_GT(writes, 100 * seeds);
  EXPECT_GT(reads, 100 * seeds);
  EXPECT_GT(leased_writes, 10 * seeds);
  EXPECT_GT(leases_lost, 2 * seeds);
  EXPECT_GT(short_returns, seeds / 4);
  EXPECT_LT(accepted_loss, seeds / 3);
}

TEST(Simulation, ASeedAlwaysGivesTheSameRun) {
  const Result first = Simulate(7, {.with_jobs = true});
  const Result second = Simulate(7, {.with_jobs = true});
  EXPECT_EQ(std::tie(first.writes, first.reads, first.map_version),
            std::tie(second.writes, second.reads, second.map_version));
}

bool FailsWithout(bool Safeguards::*safeguard) {
  constexpr uint64_t kMostSeeds = 2000;
  Safeguards safeguards;
  safeguards.*safeguard = false;
  for (uint64_t seed = 1; seed <= kMostSeeds; ++seed) {
    const Result result = Simulate(seed, {safeguards});
    const auto seen_by_clients = [](const std::string& text) {
      return text.starts_with("a write");
    };
    if (result.violations.empty() || !seen_by_clients(result.violations.front())) continue;
    std::cout << "seed " << seed << ": " << result.violations.front() << '\n';
    return true;
  }
  return false;
}

TEST(Simulation, FailsIfLowerEpochsAreObeyed) {
  EXPECT_TRUE(FailsWithout(&Safeguards::refuse_lower_epochs));
}
TEST(Simulation, FailsIfWritesCommitWithoutEveryMember) {
  EXPECT_TRUE(FailsWithout(&Safeguards::commit_on_every_member));
}
TEST(Simulation, FailsIfAJoiningMemberDoesNotCount) {
  EXPECT_TRUE(FailsWithout(&Safeguards::count_joining_members));
}
TEST(Simulation, FailsIfANodeThatLostPowerIsTrusted) {
  EXPECT_TRUE(FailsWithout(&Safeguards::renew_incarnation));
}
TEST(Simulation, FailsIfANodeThatRestartsIsTrusted) {
  EXPECT_TRUE(FailsWithout(&Safeguards::doubt_after_restart));
}
TEST(Simulation, FailsIfReadsNeedNoLease) {
  EXPECT_TRUE(FailsWithout(&Safeguards::read_under_lease));
}
TEST(Simulation, FailsIfLeasesAreNotWaitedOut) {
  EXPECT_TRUE(FailsWithout(&Safeguards::wait_out_leases));
}
TEST(Simulation, FailsIfRequestIdsStayBehind) {
  EXPECT_TRUE(FailsWithout(&Safeguards::copy_request_ids));
}

// They are copied with the request ids.
TEST(Simulation, FailsIfWriteLeasesStayBehind) {
  for (uint64_t seed = 1; seed <= 200; ++seed) {
    const Result result = Simulate(seed, {{.copy_request_ids = false}, /*with_jobs=*/true});
    if (!result.violations.empty() && result.violations.front().starts_with("lease")) return;
  }
  FAIL() << "no job noticed";
}

}  // namespace
}  // namespace hotrow::simulation
