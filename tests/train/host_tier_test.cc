// The pinned host memory behind a GPU trainer's cache.

#include <random>

#include "tests/train/trained_tables.h"

namespace hotrow::test {
namespace {

class HostTierTest : public TrainTest {
 protected:
  static constexpr uint32_t kDim = 250;  // So about 170 rows fit on the GPU.
  static constexpr uint64_t kBudget = 256 * kKiB;

  Trainer WithHostTier(std::optional<uint64_t> bytes) const {
    return NewTrainer({.cache_bytes = kBudget, .publish_interval = {}, .host_cache_bytes = bytes},
                      {"wide"});
  }

  void CountUpAll(const Trainer& trainer, Key keys) const {
    for (Key first = 0; first < keys; first += 40) CountUp(trainer, wide_, Sequence(first, 40));
  }

  const Table wide_ = Must(store_.CreateTable("wide", CounterSpec(kDim)));
};
HOTROW_TEST_ON(HostTierTest, GpuDevices());

TEST_P(HostTierTest, RowsThatFitInBothTiersLeaveTheStoreAlone) {
  const Trainer trainer = WithHostTier(kMiB);
  for (int pass = 0; pass < 3; ++pass) CountUpAll(trainer, 600);
  const TrainerStats stats = trainer.stats();
  EXPECT_EQ(stats.misses, 600);
  EXPECT_EQ(stats.hits, 1200);
  EXPECT_GT(stats.host_hits, 600);
  EXPECT_EQ(stats.rows + stats.host_rows, 600);
  EXPECT_EQ(stats.written_rows, 0);
  EXPECT_LE(stats.memory_bytes, kBudget);
  ASSERT_OK(trainer.Flush());
  EXPECT_EQ(trainer.stats().written_rows, 600);
  EXPECT_EQ(Must(wide_.Lookup(Sequence(0, 600))), Floats(600 * kDim, 3));
}

TEST_P(HostTierTest, ItKeepsToItsBudgetWhichIsByDefaultTwiceTheGpus) {
  float passes = 0;
  for (const std::optional<uint64_t> bytes : {std::optional<uint64_t>(), {0}, {1}, {100 * kKiB}}) {
    const Trainer trainer = WithHostTier(bytes);
    CountUpAll(trainer, 800);
    const uint64_t budget = bytes.value_or(2 * kBudget);
    EXPECT_LE(trainer.stats().host_memory_bytes, budget);
    EXPECT_GE(trainer.stats().host_memory_bytes, budget / 2);
    ASSERT_OK(trainer.Close());
    EXPECT_EQ(trainer.stats().host_rows + trainer.stats().host_memory_bytes, 0);
    EXPECT_EQ(Must(wide_.Lookup(Sequence(0, 800))), Floats(800 * kDim, ++passes));
  }
}

TEST_P(HostTierTest, WhatOthersWriteBetweenLeasesReplacesItsRows) {
  const Trainer trainer = WithHostTier(kMiB);
  CountUpAll(trainer, 400);
  ASSERT_GT(trainer.stats().host_rows, 0);
  ASSERT_OK(trainer.Release());
  ASSERT_OK(wide_.Assign(Sequence(0, 400), Floats(400 * kDim, 10)));
  CountUpAll(trainer, 400);
  ASSERT_OK(trainer.Close());
  EXPECT_EQ(Must(wide_.Lookup(Sequence(0, 400))), Floats(400 * kDim, 11));
}

// The tables take turns, so pages of both tiers change hands while a batch stays pinned.
TEST_P(HostTierTest, TablesOfSeveralSizesShareBothTiers) {
  const std::vector<Table> tables = {wide_, Must(store_.CreateTable("wider", CounterSpec(700))),
                                     Must(store_.CreateTable("narrow", CounterSpec(3)))};
  const Trainer trainer = NewTrainer({.cache_bytes = kBudget, .host_cache_bytes = 2 * kBudget},
                                     {"wide", "wider", "narrow"});
  const Batch held = trainer.Prefetch({{"wide", Keys{7}}});
  std::vector<std::map<Key, float>> counts(tables.size());
  std::mt19937 random(1);
  for (int step = 0; step < 6 * Rounds(12); ++step) {
    const size_t table = step / 12 % tables.size();
    Keys keys(50);
    for (Key& key : keys) ++counts[table][key = random() % 700];
    CountUp(trainer, tables[table], keys);
    ASSERT_LE(trainer.stats().memory_bytes, kBudget * 11 / 10);
    ASSERT_LE(trainer.stats().host_memory_bytes, 2 * kBudget * 11 / 10);
  }
  EXPECT_GT(trainer.stats().host_hits, 0);
  EXPECT_EQ(ForwardOf(trainer, held, kDim), Floats(kDim, counts[0].contains(7) ? counts[0][7] : 0));
  ASSERT_OK(trainer.Close());
  for (size_t table = 0; table < tables.size(); ++table) {
    StoredRowMap wanted;
    for (const auto& [key, count] : counts[table]) wanted[key].assign(tables[table].dim(), count);
    EXPECT_TRUE(SameBits(StoredRows(tables[table]), wanted)) << tables[table].name();
  }
}

TEST_P(HostTierTest, RowsChangedByRenormAreSavedFromIt) {
  ASSERT_OK(wide_.Assign(Keys{1000, 1001}, Floats(2 * kDim, 4)));
  ASSERT_OK(wide_.Assign(Keys{1000}, Floats(kDim, 0.5)));
  const Trainer trainer = WithHostTier(kMiB);
  ASSERT_OK(trainer.Renorm(trainer.Prefetch({{"wide", Keys{1000, 1001}}}),
                           {.max_norm = 1, .norm_type = INFINITY}));
  CountUpAll(trainer, 400);
  ASSERT_OK(trainer.Close());
  EXPECT_EQ(Must(wide_.Lookup(Keys{1000})), Floats(kDim, 0.5));
  EXPECT_THAT(Must(wide_.Lookup(Keys{1001})), ::testing::Each(::testing::FloatEq(1)));
}

}  // namespace
}  // namespace hotrow::test
