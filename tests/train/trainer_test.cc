// A lone rank's arithmetic and its cache, on each device.

#include <sys/resource.h>

#include <limits>
#include <random>

#include "tests/train/recording.h"
#include "tests/train/trained_tables.h"

namespace hotrow::test {
namespace {

using absl::StatusCode;

using TrainerTest = TrainTest;
HOTROW_TEST_ON(TrainerTest, AllDevices());

void PlayAlone(const Store& store, const TrainerOptions& options, size_t depth, bool evicts) {
  const Trainer trainer = Must(store.CreateTrainer(CreateRecordedTables(store), options));
  const uint64_t digest = PlayRecording(trainer, depth);
  const TrainerStats stats = trainer.stats();
  EXPECT_EQ(stats.steps, kRecordedSteps);
  EXPECT_EQ(stats.rows < stats.misses, evicts);
  ASSERT_OK(trainer.Close());
  ExpectBaseline(store, digest);
}

TEST_P(TrainerTest, TheRecordingGivesTheSameBitsWithOnePercentCached) {
  PlayAlone(store_, OnDevice({.cache_bytes = RecordedCacheBytes(1), .threads = 3}), 1, true);
}

TEST_P(TrainerTest, TheRecordingGivesTheSameBitsWithTenPercentCachedAndDeepPrefetch) {
  const TrainerOptions options = {.cache_bytes = RecordedCacheBytes(kSanitized ? 4 : 10),
                                  .publish_interval = Seconds(0.002)};
  PlayAlone(store_, OnDevice(options), 5, true);
}

TEST_P(TrainerTest, TheRecordingGivesTheSameBitsWithAllCachedAndNoPrefetch) {
  PlayAlone(store_, OnDevice({.cache_bytes = RecordedCacheBytes(100)}), 0, false);
}

// These sums are not exact, and a hot key's spans several pieces.
TEST_P(TrainerTest, AnyGradientsGiveTheSameBitsWhateverTheDeviceCacheAndThreads) {
  const auto train = [&](const std::string& name, const TrainerOptions& options) {
    const Table table = Must(store_.CreateTable(
        name, {.dim = 100, .seed = 0, .optimizer = Optimizer::kRowwiseAdagrad, .lr = 0.1}));
    const Trainer trainer = Must(store_.CreateTrainer({name}, options));
    std::mt19937 random(1);
    const auto draw = [&] { return std::uniform_real_distribution<float>(-1, 1)(random); };
    for (int pass = 0; pass < 3; ++pass) {
      Keys keys(3000);
      Floats weights(keys.size());
      Offsets offsets;
      std::ranges::generate(keys, [&] { return random() % 3 == 0 ? 7 : random() % 400; });
      std::ranges::generate(weights, draw);
      for (int64_t i = 0; i < std::ssize(keys); i += 30) offsets.push_back(i);
      const Batch batch = trainer.Prefetch({{name, keys, Pooling::kSum, offsets, weights}});
      Floats gradients = ForwardOf(trainer, batch, offsets.size() * 100);
      for (float& gradient : gradients) gradient += draw();
      Check(trainer.Backward(batch, {gradients}));
      if (pass != 1) Must(trainer.Step({.loss_scale = 3}));
    }
    Check(trainer.Close());
    return StoredRows(table);
  };
  EXPECT_TRUE(SameBits(train("a", OnDevice({.cache_bytes = 64 * kKiB, .threads = 4})),
                       train("b", {.device = "cpu", .threads = 1})));
}

TEST_P(TrainerTest, DuplicateKeysTakeOneStepWithTheirSum) {
  const Table adagrad = Must(store_.CreateTable(
      "a", {.dim = 1, .init = Init::kZeros, .optimizer = Optimizer::kAdagrad, .lr = 1}));
  const Trainer trainer = NewTrainer({}, {"t", "a"});
  const Keys keys = {4, 7, 7, 9, 9, 9};
  Backpropagate(trainer, table_, keys, 1);
  Backpropagate(trainer, adagrad, keys, 1);
  Backpropagate(trainer, adagrad, {9}, 1);
  EXPECT_EQ(Must(trainer.Step()), StepOutcome::kApplied);
  ASSERT_OK(trainer.Flush());
  EXPECT_EQ(StoredRows(table_), (StoredRowMap{{4, {-1, -1}}, {7, {-2, -2}}, {9, {-3, -3}}}));
  EXPECT_EQ(StoredRows(adagrad), (StoredRowMap{{4, {-1, 1}}, {7, {-1, 4}}, {9, {-1, 16}}}));
}

TEST_P(TrainerTest, ExtremeKeysAreOrdinary) {
  const Keys keys = {0, Key{1} << 63, static_cast<Key>(-2), static_cast<Key>(-1), UINT64_MAX};
  const Trainer trainer = NewTrainer();
  CountUp(trainer, table_, keys);
  ASSERT_OK(trainer.Flush());
  EXPECT_EQ(Must(table_.Lookup(keys)), (Floats{1, 1, 1, 1, 1, 1, 2, 2, 2, 2}));
  EXPECT_EQ(Must(table_.Count()), 4);
}

TEST_P(TrainerTest, EmptyBatchesBagsAndStepsAreFine) {
  const Trainer trainer = NewTrainer();
  ASSERT_OK(trainer.Step());
  const Batch nothing = trainer.Prefetch({});
  ASSERT_OK(trainer.Forward(nothing, {}));
  ASSERT_OK(trainer.Backward(nothing, {}));
  CountUp(trainer, table_, {});
  const Offsets offsets = {0, 0};
  const Batch bags = trainer.Prefetch({{.pooling = Pooling::kMean, .offsets = offsets}});
  EXPECT_EQ(ForwardOf(trainer, bags, 4), Floats(4, 0));
  const Floats gradients(4, 1);
  ASSERT_OK(trainer.Backward(bags, {gradients}));
  ASSERT_OK(trainer.Step());
  ASSERT_OK(trainer.Flush());
  EXPECT_EQ(Must(table_.Count()), 0);
}

TEST_P(TrainerTest, APrefetchedKeyShowsTheStepsTakenSince) {
  const Trainer trainer = NewTrainer();
  const Keys keys = {5};
  const Batch early = trainer.Prefetch({{"t", keys}});
  ASSERT_OK(table_.Assign(keys, Floats{10, 20}));  // The lease is yet to be taken.
  CountUp(trainer, table_, keys);
  EXPECT_EQ(ForwardOf(trainer, early, 2), (Floats{11, 21}));
}

TEST_P(TrainerTest, ABatchLargerThanTheCacheTrainsAndItsMemoryComesBack) {
  const Table wide = Must(store_.CreateTable("wide", CounterSpec(64)));
  const Trainer trainer = NewTrainer({.cache_bytes = 64 * kKiB}, {"wide"});
  const Keys pinned = {1500, 1999};
  CountUp(trainer, wide, Sequence(0, 2000));
  const Batch held = trainer.Prefetch({{"wide", pinned}});
  CountUp(trainer, wide, Sequence(1000, 2000));
  EXPECT_GT(trainer.stats().memory_bytes, 2000 * 256);
  CountUp(trainer, wide, {1999});
  EXPECT_LE(trainer.stats().memory_bytes, 64 * kKiB);

  Floats wanted(64, 2);
  wanted.resize(128, 3);
  EXPECT_EQ(ForwardOf(trainer, held, 128), wanted);
  ASSERT_OK(trainer.Flush());
  for (const auto& [key, row] : StoredRows(wide)) {
    ASSERT_EQ(row, Floats(64, (key < 2000) + (key >= 1000) + (key == 1999))) << key;
  }
  EXPECT_EQ(Must(wide.Count()), 3000);
}

TEST_P(TrainerTest, SmallStepsOnCachedRowsWakeNoOtherThread) {
  if (!on_cpu()) GTEST_SKIP() << "a GPU's index is its own thread's";
  const Table wide = Must(store_.CreateTable("wide", CounterSpec(64)));
  const Trainer trainer = NewTrainer({.cache_bytes = kMiB, .publish_interval = {}}, {"wide"});
  const Keys keys = Sequence(0, 128);
  const auto waits_so_far = [] {
    rusage usage = {};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw;
  };
  float steps = 0;
  EXPECT_TRUE(Eventually([&] {
    const auto before = waits_so_far();
    for (int step = 0; step < 50; ++step, ++steps) CountUp(trainer, wide, keys);
    return waits_so_far() - before < 5;
  }));
  ASSERT_OK(trainer.Close());
  EXPECT_EQ(Must(wide.Lookup(keys)), Floats(128 * 64, steps));
}

// More requests than can be in flight at once.
TEST_P(TrainerTest, RowsThatTakeManyRequestsReachTheirKeys) {
  constexpr size_t kDim = 4096;
  constexpr size_t kKeys = 700;
  const Table wide = Must(store_.CreateTable("wide", CounterSpec(kDim)));
  const Trainer trainer = NewTrainer({}, {"wide"});
  const Offsets one_bag = {0};
  Floats weights(kKeys);
  for (Key key = 0; key < kKeys; ++key) {
    ASSERT_OK(wide.Assign(Keys{key}, Floats(kDim, key)));
    weights[key] = key % 7;
  }
  float wanted = 0;
  for (Key key = 0; key < kKeys; ++key) wanted += weights[key] * key;
  const Batch batch =
      trainer.Prefetch({{"wide", Sequence(0, kKeys), Pooling::kSum, one_bag, weights}});
  EXPECT_EQ(ForwardOf(trainer, batch, kDim), Floats(kDim, wanted));
}

TEST_P(TrainerTest, TheBudgetGoesToTheTableInUse) {
  constexpr uint64_t kBudget = 256 * kKiB;
  const Table wide = Must(store_.CreateTable("wide", CounterSpec(250)));
  const Table wider = Must(store_.CreateTable("wider", CounterSpec(500)));
  const Trainer trainer = NewTrainer({.cache_bytes = kBudget}, {"wide", "wider"});
  // Each set of keys takes over three quarters of the budget.
  for (const auto& [table, keys] : {std::pair(wide, 200), std::pair(wider, 100)}) {
    uint64_t misses = 0;
    for (int round = 0; round < 6; ++round) {
      misses = trainer.stats().misses;
      for (int first = 0; first < keys; first += 20) CountUp(trainer, table, Sequence(first, 20));
      ASSERT_LE(trainer.stats().memory_bytes, kBudget * 11 / 10);
    }
    EXPECT_EQ(trainer.stats().misses, misses) << table.name();
  }
  ASSERT_OK(trainer.Flush());
  EXPECT_EQ(Must(wide.Lookup(Sequence(0, 200))), Floats(200 * 250, 6));
  EXPECT_EQ(Must(wider.Lookup(Sequence(0, 100))), Floats(100 * 500, 6));
}

TEST_P(TrainerTest, TheLearningRateIsTheTablesOrTheSteps) {
  const Table other = Must(store_.CreateTable("other", CounterSpec(2)));
  const Trainer trainer = NewTrainer({}, {"t", "other"});
  for (const StepOptions& options : {StepOptions{}, {.lr = 10}, {.lr = 0}, {100, {{"t", 1000}}}}) {
    Backpropagate(trainer, table_, {1}, -1);
    Backpropagate(trainer, other, {1}, -1);
    ASSERT_OK(trainer.Step(options));
  }
  ASSERT_OK(trainer.Flush());
  EXPECT_EQ(StoredRows(table_).at(1), Floats(2, 1011));
  EXPECT_EQ(StoredRows(other).at(1), Floats(2, 111));
}

TEST_P(TrainerTest, AScaledStepIsUnscaledOrSkipped) {
  const Trainer trainer = NewTrainer();
  Backpropagate(trainer, table_, {1}, -1024);
  Backpropagate(trainer, table_, {2}, std::numeric_limits<float>::infinity());
  EXPECT_EQ(Must(trainer.Step({.loss_scale = 1024})), StepOutcome::kSkipped);
  Backpropagate(trainer, table_, {1}, -512);
  EXPECT_EQ(Must(trainer.Step({.loss_scale = 512, .skip = true})), StepOutcome::kSkipped);
  Backpropagate(trainer, table_, {3}, -512);
  EXPECT_EQ(Must(trainer.Step({.loss_scale = 256})), StepOutcome::kApplied);
  ASSERT_OK(trainer.Flush());
  EXPECT_EQ(StoredRows(table_), (StoredRowMap{{3, {2, 2}}}));
  EXPECT_EQ(trainer.stats().skipped_steps, 2);
}

TEST_P(TrainerTest, EvaluationChangesNothing) {
  const Trainer trainer = NewTrainer({.cache_bytes = 64 * kKiB});
  const Keys keys = Sequence(0, 3000);
  Floats rows(2 * keys.size());
  const Batch batch = trainer.Prefetch({{"t", keys}});
  for (const float value : {7.0F, 8.0F}) {
    ASSERT_OK(table_.Assign(Keys{1}, Floats(2, value)));  // So it holds no lease.
    ASSERT_OK(trainer.Evaluate(batch, {rows}));
    EXPECT_EQ(rows[2], value);
  }
  Backpropagate(trainer, table_, {1}, -1);
  ASSERT_OK(trainer.Evaluate(trainer.Prefetch({{"t", Sequence(5000, 3000)}}), {rows}));
  ASSERT_OK(trainer.Step());
  ASSERT_OK(trainer.Evaluate(batch, {rows}));
  EXPECT_EQ(rows[2], 9);
  ASSERT_OK(trainer.Close());
  EXPECT_EQ(StoredRows(table_), (StoredRowMap{{1, {9, 9}}}));
}

TEST_P(TrainerTest, ARowThatWouldOverflowIsLeftAsItWas) {
  TableSpec spec = CounterSpec(2);
  spec.dtype = Dtype::kFp16;
  const Table half = Must(store_.CreateTable("half", spec));
  const Trainer trainer = NewTrainer({}, {"half"});
  Backpropagate(trainer, half, {1, 2, 2, 3}, -40000);
  EXPECT_TRUE(Fails(trainer.Step(), StatusCode::kOutOfRange, "key 2 in table \"half\""));
  CountUp(trainer, half, {2});
  ASSERT_OK(trainer.Close());
  EXPECT_EQ(Must(half.Lookup(Keys{1, 2, 3})), (Floats{40000, 40000, 1, 1, 40000, 40000}));
}

TEST_P(TrainerTest, BadInputIsNamedAndChangesNoRow) {
  const Trainer trainer = NewTrainer();
  const Keys keys = {1, 2, 3};
  Floats rows(4);
  const auto refused = [](const auto& result, const std::string& text) {
    return Fails(result, StatusCode::kInvalidArgument, text);
  };
  const auto forward = [&](const Feature& feature) {
    return trainer.Forward(trainer.Prefetch({feature}), {rows});
  };
  constexpr Pooling kSum = Pooling::kSum;
  EXPECT_TRUE(refused(forward({"u", keys}), "table \"u\" is not one of this trainer's"));
  EXPECT_TRUE(refused(forward({"t", keys}), "has 3 keys of table \"t\", whose dim is 2"));
  EXPECT_TRUE(refused(forward({"t", keys, kSum, Offsets{0, -1}}), "fall from 0 to -1"));
  EXPECT_TRUE(refused(forward({"t", keys, kSum, Offsets{0, 4}}), "reach 4"));
  EXPECT_TRUE(refused(forward({"t", keys, kSum, Offsets{1, 2}}), "start at 1"));
  EXPECT_TRUE(refused(forward({"t", keys, kSum, Offsets{0, 2}, Floats{1}}), "1 weight"));
  EXPECT_TRUE(refused(trainer.Forward({}, {}), "did not come from this trainer"));
  EXPECT_TRUE(refused(trainer.Forward(NewTrainer().Prefetch({}), {}), "did not come from"));
  EXPECT_THAT(Must(store_.ListLeases()), ::testing::IsEmpty());

  const Floats nan_weights = {1, std::nanf(""), 1};
  const Batch batch = trainer.Prefetch({{"t", keys, kSum, Offsets{0, 2}, nan_weights}});
  const Floats gradients(4, 1);
  ASSERT_OK(trainer.Evaluate(batch, {rows}));
  EXPECT_TRUE(Fails(trainer.Backward(batch, {gradients}), StatusCode::kFailedPrecondition,
                    "needs a Forward"));
  ASSERT_OK(trainer.Forward(batch, {rows}));
  EXPECT_TRUE(refused(trainer.Backward(batch, {Floats(3)}), "have 3 values"));
  EXPECT_TRUE(refused(trainer.Backward(batch, {gradients, gradients}), "has 1 feature,"));
  ASSERT_OK(trainer.Backward(batch, {gradients}));
  EXPECT_TRUE(refused(trainer.Step({.lr = -1}), "lr"));
  EXPECT_TRUE(refused(trainer.Step({.table_lrs = {{"u", 1}}}), "table \"u\""));
  EXPECT_TRUE(refused(trainer.Step({.loss_scale = 0}), "loss scale is 0"));
  EXPECT_TRUE(refused(trainer.Step({.timeout = Seconds(0)}), "time-out"));
  EXPECT_TRUE(refused(trainer.Step(), "for table \"t\" is NaN"));
  Backpropagate(trainer, table_, keys, std::nanf(""));
  EXPECT_TRUE(refused(trainer.Step(), "is NaN"));

  CountUp(trainer, table_, {9});
  ASSERT_OK(trainer.Close());
  EXPECT_EQ(StoredRows(table_), (StoredRowMap{{9, {1, 1}}}));
  EXPECT_TRUE(Fails(forward({"t", keys}), StatusCode::kFailedPrecondition, "has been closed"));
  EXPECT_OK(trainer.Close());
}

}  // namespace
}  // namespace hotrow::test
