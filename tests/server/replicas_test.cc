// The engine as a node's store: staged entries, their replay, and copies from one to another.

#include <random>

#include "common/key_hash.h"
#include "server/engine/change_history.h"
#include "tests/server/engine_fixture.h"

namespace hotrow::test {
namespace {

using engine::Condition;
using storage::Position;
using storage::ReplicaStep;
using storage::Shard;
using storage::StepKind;

Position At(uint64_t epoch, uint64_t sequence) {
  return {storage::Epoch{epoch}, storage::Sequence{sequence}};
}

// One table of counters, changed only by steps.
class StepStore {
 public:
  static constexpr uint32_t kDim = 16;

  explicit StepStore(uint32_t shards = 1, uint64_t memory_bytes = kMiB)
      : options{.directory = directory_.path(),
                .memory_bytes = memory_bytes,
                .shards = shards,
                .in_cluster = true} {
    Crash();
    EXPECT_TRUE(replicas().AdoptTables({&table, 1}, {}, table.generation + 1).ok());
  }

  void Crash() {
    engine.reset();
    engine = Must(engine::Engine::Open(options));
  }

  engine::ReplicaStore& replicas() const { return engine->replicas(); }
  engine::ReplicaState state(uint32_t shard = 0) const {
    return replicas().replica(Shard{shard}).state();
  }

  absl::Status Take(const ReplicaStep& step, bool logged = true) const {
    return replicas().Take({&step, 1}, logged, Soon());
  }

  // Entries, on top of what is applied, that add 1 to the keys or erase them.
  std::vector<ReplicaStep> Compute(std::span<const Key> keys, uint64_t epoch = 1,
                                   const engine::WriteOrigin& origin = {},
                                   WriteOp op = WriteOp::kPush) const {
    const std::vector<float> gradients(op == WriteOp::kPush ? keys.size() * kDim : 0, -1);
    const WritePart part = {&table, op, keys, gradients};
    const auto proposal = Must(engine->Propose(origin, {&part, 1}));
    engine::Proposal* const group = proposal.get();
    std::vector<std::string> writes = replicas().Compute({&group, 1}, Soon());
    std::vector<ReplicaStep> steps;
    for (uint32_t shard = 0; shard < writes.size(); ++shard) {
      if (writes[shard].empty()) continue;
      const Position base = state(shard).applied;
      steps.push_back({StepKind::kStage, Shard{shard}, base, At(epoch, NumberOf(base.sequence) + 1),
                       storage::Share(std::move(writes[shard]))});
    }
    return steps;
  }

  void Commit(uint32_t shard = 0) const {
    ASSERT_OK(Take({StepKind::kCommit, Shard{shard}, state(shard).last}));
  }

  void Write(const std::vector<ReplicaStep>& steps) const {
    ASSERT_OK(replicas().Take(steps, /*logged=*/true, Soon()));
    for (const ReplicaStep& step : steps) Commit(IndexOf(step.shard));
  }

  std::map<Key, float> Counts() const {
    std::map<Key, float> counts;
    for (std::optional<uint64_t> next = 0; next;) {
      const ScanPage page = Must(engine->Scan(table, Columns::kValues, *next, Soon()));
      for (size_t i = 0; i < page.keys.size(); ++i) counts[page.keys[i]] = page.rows[i * kDim];
      next = page.next_hash;
    }
    return counts;
  }

  // Of the keys that have a row.
  std::map<Key, float> LookUp(std::span<const Key> keys) const {
    std::vector<float> rows(keys.size() * kDim);
    std::vector<uint8_t> found(keys.size());
    const ReadPart part = {&table, Columns::kValues, keys, rows.data(), found.data()};
    EXPECT_OK(engine->Read({&part, 1}, Soon()));
    std::map<Key, float> counts;
    for (size_t i = 0; i < keys.size(); ++i) {
      if (found[i] != 0) counts[keys[i]] = rows[i * kDim];
    }
    return counts;
  }

 private:
  TempDir directory_;

 public:
  const TableInfo table = {
      "t", 5, {.dim = kDim, .init = Init::kZeros, .optimizer = Optimizer::kSgd, .lr = 1}};
  engine::EngineOptions options;
  std::unique_ptr<engine::LocalEngine> engine;
};

using CountsByKey = std::map<Key, float>;

TEST(Replicas, AnEntryReachesTheRowsOnlyWhenItIsCommitted) {
  StepStore store;
  ASSERT_OK(store.Take(store.Compute(KeyRange(1, 1)).at(0)));
  EXPECT_EQ(store.Counts(), CountsByKey());
  store.Crash();
  ASSERT_OK(store.engine->Flush(Soon()));  // Which trims the record that it was in.
  store.Crash();
  EXPECT_EQ(store.Counts(), CountsByKey());
  EXPECT_EQ(store.state().last, At(1, 1));
  store.Commit();
  EXPECT_EQ(store.Counts(), (CountsByKey{{1, 1}}));
}

TEST(Replicas, AnotherEpochsEntryCutsOffAnUncommittedOne) {
  StepStore store;
  const ReplicaStep lost = store.Compute(KeyRange(1, 1), 1).at(0);
  const ReplicaStep kept = store.Compute(KeyRange(2, 1), 2).at(0);
  ASSERT_OK(store.Take(lost));
  ASSERT_OK(store.Take(kept));
  store.Crash();
  ASSERT_OK(store.Take({StepKind::kCommit, Shard{0}, lost.position}));
  EXPECT_EQ(store.Counts(), CountsByKey());
  store.Commit();
  EXPECT_EQ(store.Counts(), (CountsByKey{{2, 1}}));
}

TEST(Replicas, StepsThatDoNotFitAreRefusedAndNeverLogged) {
  StepStore store(2);
  const ReplicaStep good = store.Compute(KeyRange(1, 1)).at(0);
  std::vector<ReplicaStep> bad(5, good);
  bad[0].base = At(1, 7);
  bad[1].shard = Shard{1 - IndexOf(good.shard)};
  bad[2].shard = Shard{2};
  bad[3].bytes = storage::Share(good.bytes->substr(0, good.bytes->size() - 8));
  bad[4].kind = StepKind::kSettle;
  for (const ReplicaStep& step : bad) EXPECT_FALSE(store.Take(step).ok());
  ASSERT_OK(
      store.replicas().AdoptTables({}, {}, store.table.generation));  // A table not yet heard of.
  EXPECT_FALSE(store.Take(good).ok());
  store.Crash();
  EXPECT_TRUE(store.state(0).is_vacant() && store.state(1).is_vacant());
}

TEST(Replicas, ARandomHistoryIsReplayedExactlyUnderASmallerBudget) {
  constexpr uint32_t kShards = 8;
  StepStore store(kShards, 64 * kMiB);
  std::mt19937_64 random(1);
  CountsByKey expected;
  for (int round = 1; round <= 60; ++round) {
    const std::vector<Key> keys = KeyRange(random() % 40000, 1 + random() % 6000);
    const bool erases = random() % 5 == 0;
    store.Write(store.Compute(keys, 1, {}, erases ? WriteOp::kErase : WriteOp::kPush));
    for (const Key key : keys) {
      ++expected[key];
      if (erases) expected.erase(key);
    }
    if (round % 20 != 0) continue;
    store.options.memory_bytes = round == 40 ? 64 * kMiB : kMiB;
    store.Crash();
    for (uint32_t shard = 0; shard < kShards; ++shard) store.Commit(shard);
    ASSERT_EQ(store.Counts(), expected) << "round " << round;
  }
}

TEST(Replicas, ACopyBringsRowsAndRequestIdsAndIsKnownToBeUnfinishedUntilThen) {
  StepStore from;
  from.Write(from.Compute(KeyRange(0, 30000)));
  from.Write(from.Compute(KeyRange(7, 1), 1, {{from.engine->IssueClientId(), 1, 1}}));
  StepStore to;
  const auto copy_rows = [&] {
    size_t stretches = 0;
    for (std::optional<engine::RowCursor> next = engine::RowCursor{}; next; ++stretches) {
      const engine::Stretch stretch =
          Must(from.replicas().ReadStretch(Shard{0}, *next, engine::StretchFor::kCopying, Soon()));
      ASSERT_OK(to.Take({.kind = StepKind::kFill, .bytes = storage::Share(stretch.writes)},
                        /*logged=*/false));
      next = stretch.next;
    }
    EXPECT_GT(stretches, 1);
  };
  ASSERT_OK(to.Take({StepKind::kDiscard}));
  copy_rows();
  to.Crash();
  EXPECT_EQ(to.state().condition, Condition::kPartial);

  copy_rows();
  ASSERT_OK(to.replicas().Flush(Soon()));
  const std::string ledger = from.replicas().replica(Shard{0}).EncodeLedger();
  ASSERT_OK(to.Take({.kind = StepKind::kSettle, .bytes = storage::Share(ledger)}));
  to.Crash();
  EXPECT_EQ(to.state().condition, Condition::kWhole);
  EXPECT_EQ(to.state().applied, At(1, 2));
  EXPECT_EQ(to.Counts(), from.Counts());
  EXPECT_EQ(to.replicas().replica(Shard{0}).EncodeLedger(), ledger);
}

TEST(Replicas, AStretchFitsTheBudgetUnlessNodesCompareIt) {
  StepStore small(1, 16 * kMiB);
  StepStore large(1, kGiB);
  for (StepStore* store : {&small, &large}) store->Write(store->Compute(KeyRange(0, 30000)));
  const auto first = [](const StepStore& store, engine::StretchFor use) {
    return Must(store.replicas().ReadStretch(Shard{0}, {}, use, Soon()));
  };
  EXPECT_LT(first(small, engine::StretchFor::kCopying).writes.size(), 130 * kKiB);
  EXPECT_GT(first(large, engine::StretchFor::kCopying).writes.size(), kMiB / 2);
  EXPECT_EQ(first(small, engine::StretchFor::kComparing).next.value(),
            first(large, engine::StretchFor::kComparing).next.value());
}

// Enough rounds for RocksDB to merge erasures with the rows from before and after them.
TEST(Replicas, AnErasedShardIsGoneFromEveryTierAndCanBeFilledAgain) {
  constexpr uint32_t kShards = 4;
  const std::vector<Key> all = KeyRange(0, 6000);
  StepStore store(kShards, 16 * kMiB);
  std::mt19937_64 random(1);
  CountsByKey expected;
  for (int round = 1; round <= 16; ++round) {
    const std::vector<Key> keys = KeyRange(random() % 3000, 3000);
    store.Write(store.Compute(keys));
    for (const Key key : keys) ++expected[key];

    const Shard shard{static_cast<uint32_t>(random() % kShards)};
    ASSERT_OK(store.Take({StepKind::kDiscard, shard}));
    ASSERT_OK(store.replicas().EraseRows({&shard, 1}, Soon()));
    ASSERT_OK(store.Take(
        {StepKind::kSettle, shard, {}, {}, storage::Share(engine::ShardLedger().Encode())}));
    std::erase_if(expected, [&](const auto& count) {
      return ShardOfHash(HashKey(count.first), kShards) == IndexOf(shard);
    });
    if (round % 5 == 0) store.Crash();
    ASSERT_TRUE(store.LookUp(all) == expected) << "round " << round;
    ASSERT_TRUE(store.Counts() == expected) << "round " << round;
  }
}

TEST(Replicas, ARetryComesToNoEntry) {
  StepStore store(4);
  const RequestId id = {store.engine->IssueClientId(), 1, 1};
  std::vector<ReplicaStep> steps = store.Compute(KeyRange(0, 100), 1, {id});
  ASSERT_EQ(steps.size(), 4);
  steps.pop_back();
  store.Write(steps);
  const std::vector<ReplicaStep> rest = store.Compute(KeyRange(0, 100), 1, {id});
  ASSERT_EQ(rest.size(), 1);
  EXPECT_EQ(rest[0].shard, Shard{3});
}

// Each shard's entry names all the requests that were given up.
TEST(Replicas, EntriesThatOutgrowALogRecordAreRefused) {
  StepStore store(4096);
  const ClientId client = store.engine->IssueClientId();
  std::vector<RequestId> given_up;
  for (uint64_t sequence = 2; sequence < 250; ++sequence) given_up.push_back({client, sequence, 1});
  const std::vector<Key> keys = KeyRange(0, 5000);
  const std::vector<ReplicaStep> steps = store.Compute(keys, 1, {{client, 250, 1}, given_up});
  EXPECT_TRUE(Fails(store.replicas().Take(steps, /*logged=*/true, Soon()),
                    absl::StatusCode::kInvalidArgument, "log record"));
  store.Write(store.Compute(KeyRange(0, 1)));
  EXPECT_EQ(store.LookUp(keys), (CountsByKey{{0, 1}}));
}

TEST(ChangeHistory, KnowsTheKeysSinceARecentPositionAndNoOther) {
  engine::ChangeHistory history(3 * 5 * sizeof(uint64_t));  // Three entries of one key.
  for (Key key = 1; key <= 5; ++key) {
    const storage::LoggedWrite write = {.parts = {{9, 0, {&key, 1}}}};
    history.Add(At(1, key), {&write, 1});
  }
  using KeysByTable = std::map<uint64_t, std::vector<Key>>;
  EXPECT_EQ(history.Since(At(1, 2)).value().keys, (KeysByTable{{9, {3, 4, 5}}}));
  EXPECT_EQ(history.Since(At(1, 2)).value().through, At(1, 5));
  EXPECT_EQ(history.Since(At(1, 5)).value().keys, KeysByTable());
  EXPECT_FALSE(history.Since(At(1, 1)));
  EXPECT_FALSE(history.Since(At(2, 4))) << "the same sequence on another branch";
  EXPECT_FALSE(history.Since(At(1, 6)));
}

}  // namespace
}  // namespace hotrow::test
