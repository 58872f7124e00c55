#include <atomic>

#include "tests/cluster/cluster_checks.h"
#include "tests/cluster/embedded_nodes.h"

namespace hotrow::test {
namespace {

TEST(ExpiringRows, KeepTheirTimesThroughFailoverCatchUpAndMoves) {
  std::atomic<uint64_t> now_ms = 1'800'000'000'000;
  EmbeddedNodes nodes(2, Durability::kLog, [&] { return now_ms.load(); });
  const Store store = OpenPatiently(nodes.target());
  AwaitRest(store);
  const Table table = Must(store.CreateTable("t", {.dim = 3, .dtype = Dtype::kFp16}));
  const std::vector<Key> keys = FirstKeys(600);
  const std::vector<float> initial = Must(table.Lookup(keys));
  const auto write_from = [&](size_t first) {
    const std::span<const Key> some = std::span(keys).subspan(first);
    ASSERT_OK(table.Assign(some, std::vector<float>(some.size() * 3, 7)));
  };
  const auto expect_only_from = [&](size_t first) {
    AwaitTrue("rows to expire", [&] { return Must(table.Count()) <= keys.size() - first; });
    std::vector<uint8_t> expected(first, 0);
    expected.resize(keys.size(), 1);
    EXPECT_EQ(Must(table.Contains(keys)), expected);
  };
  ASSERT_OK(store.AlterTable("t", {.ttl = 100}));
  write_from(0);
  now_ms += 30'000;
  write_from(200);

  // The backups take over, and the node that returns catches up on writes and erasures.
  ASSERT_OK(nodes.Stop(1));
  now_ms += 30'000;
  write_from(400);
  now_ms += 45'000;
  expect_only_from(200);
  nodes.Start(1);
  ExpectReplicasAgree(store);

  // A new node sweeps shards that it has only had copied to it.
  nodes.Start(2);
  EXPECT_GT(Must(Must(store.GetCluster()).Rebalance()).replicas_copied, 0U);
  now_ms += 30'000;
  expect_only_from(400);
  ExpectReplicasAgree(store);

  const Cache cache = Must(table.CreateCache(
      {.size_bytes = 4 * kMiB, .device = "cpu", .max_staleness = std::chrono::hours(1)}));
  std::vector<float> rows(initial.size());
  AwaitTrue("the cache to hold the rows", [&] {
    const uint64_t misses = cache.stats().misses;
    return cache.Lookup(keys, rows).ok() && cache.stats().misses == misses;
  });
  EXPECT_EQ(rows.back(), 7);
  now_ms += 30'000;
  AwaitTrue("the cache to drop them",
            [&] { return cache.Lookup(keys, rows).ok() && rows == initial; });
  ExpectReplicasAgree(store);
}

}  // namespace
}  // namespace hotrow::test
