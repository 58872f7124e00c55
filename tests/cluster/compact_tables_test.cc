#include "tests/cluster/cluster_checks.h"
#include "tests/cluster/embedded_nodes.h"

namespace hotrow::test {
namespace {

// Each is given the same writes in a cluster and in a directory.
const std::vector<std::pair<std::string, TableSpec>> kCompactTables = {
    {"fp16", {.dim = 7, .dtype = Dtype::kFp16, .optimizer = Optimizer::kSgd}},
    {"bf16", {.dim = 8, .dtype = Dtype::kBf16, .optimizer = Optimizer::kAdam}},
    {"int8", {.dim = 5, .dtype = Dtype::kInt8}},
};

std::vector<std::vector<float>> RowsAfterWriting(const Store& store) {
  const std::vector<Key> keys = FirstKeys(500);
  std::vector<std::vector<float>> rows;
  for (const auto& [name, spec] : kCompactTables) {
    const Table table = Must(store.CreateTable(name, spec));
    std::vector<float> values = Must(table.Lookup(keys));
    for (float& value : values) value = value * 1.1F + 0.01F;
    EXPECT_OK(spec.optimizer == Optimizer::kNone ? table.Assign(keys, values)
                                                 : table.Push(keys, values));
    rows.push_back(Must(table.Lookup(keys)));
  }
  return rows;
}

TEST(CompactTables, KeepTheBitsOfALoneStoreThroughFailoverCatchUpAndMoves) {
  const TempDir directory;
  const Store lone = Must(Store::Open(directory.path(), {.memory_bytes = kMiB}));
  EmbeddedNodes nodes(2);
  const Store store = OpenPatiently(nodes.target());
  AwaitRest(store);
  EXPECT_EQ(RowsAfterWriting(store), RowsAfterWriting(lone));
  ASSERT_OK(nodes.Stop(1));
  EXPECT_EQ(RowsAfterWriting(store), RowsAfterWriting(lone));
  nodes.Start(1);
  nodes.Start(2);
  EXPECT_GT(Must(Must(store.GetCluster()).Rebalance()).replicas_copied, 0U);
  EXPECT_EQ(RowsAfterWriting(store), RowsAfterWriting(lone));
  ExpectReplicasAgree(store);
}

}  // namespace
}  // namespace hotrow::test
