// A node of a real cluster whose queue of writes is full.

#include "common/address.h"
#include "common/key_hash.h"
#include "hotrow/write_outcome.h"
#include "tests/cluster/cluster_fixture.h"
#include "tests/support/raw_socket.h"

namespace hotrow::test {
namespace {

using OverloadedNode = ClusterFixture;

TEST_F(OverloadedNode, StaysABackupServesLookupsAndShowsInEveryNodesStatus) {
  const ClusterStatus before =
      Start(2, {"--max-writes", "1", "--max-waiting", "0", "--test-timers", kPatientTimers});
  const Table table = Must(store().CreateTable("t", {.dim = 1, .init = Init::kZeros}));
  const auto key_led_by = [&](int index) {
    Key key = 0;
    while (before.shards[ShardOfHash(HashKey(key), kShards)].replicas[0].node != NameOf(index)) {
      ++key;
    }
    return std::vector{key};
  };
  const std::vector<float> one = {1};

  // Of two writes that never arrive in full, one is refused, since the other holds the only place.
  std::vector<RawSocket> stalled;
  while (stalled.size() < 2) {
    stalled.emplace_back(Must(Address::Parse(node(1).address())).port)
        .Send(RawSocket::BigEndian(100) + RawSocket::BigEndian(0x80010001) +
              RawSocket::BigEndian(9) + "writeRows" + RawSocket::BigEndian(0));
  }
  AwaitTrue("a refusal", [&] { return Must(store().GetStatus()).overload.refused == 1; });
  const absl::Status refused = table.Assign(key_led_by(1), one, {.timeout = Seconds(0.5)});
  EXPECT_TRUE(Fails(refused, absl::StatusCode::kDeadlineExceeded, node(1).address()));
  EXPECT_EQ(OutcomeOf(refused), WriteOutcome::kNotApplied);
  EXPECT_EQ(Must(table.Lookup(key_led_by(1))), std::vector<float>{0});
  EXPECT_OK(table.Assign(key_led_by(0), one));

  const StoreStatus first = Must(OpenPatiently(node(0).target()).GetStatus());
  const StoreStatus second = Must(OpenPatiently(node(1).target()).GetStatus());
  EXPECT_GT(first.overload.refused, 1);
  EXPECT_EQ(second.overload.refused, first.overload.refused);
  EXPECT_THAT(first.problems, ::testing::IsEmpty()) << "no copy has fallen out of sync";
}

}  // namespace
}  // namespace hotrow::test
