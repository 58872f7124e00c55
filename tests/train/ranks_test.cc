// Ranks that are threads of this process: over Gloo on the CPU, and NCCL's code on the emulator.

#include <latch>
#include <limits>

#include "tests/train/recording.h"
#include "tests/train/trained_tables.h"

namespace hotrow::test {
namespace {

std::vector<std::string> DevicesForThreads() {
  std::vector<std::string> devices = AllDevices();
  std::erase_if(devices, std::not_fn(RanksMayBeThreads));
  return devices;
}

class RanksTest : public TrainTest {
 protected:
  // Runs `body` on each rank of a job, and closes it.
  void RunJob(uint32_t ranks, const std::function<void(const Trainer&)>& body,
              const TrainerOptions& options = {}, const std::vector<std::string>& tables = {"t"}) {
    OnEachRank(ranks, [&](uint32_t rank) {
      TrainerOptions own = options;
      own.rank = rank;
      own.world_size = ranks;
      own.threads = 1;
      own.timeout = Seconds(200);
      const Trainer trainer = NewTrainer(own, tables);
      body(trainer);
      EXPECT_OK(trainer.Close());
    });
  }

  void PlayOn(uint32_t ranks, int percent, int steps) {
    std::atomic<uint64_t> digest = 0;
    // Each rank looks ahead by another number of batches.
    const auto play = [&](const Trainer& trainer) {
      digest += PlayRecording(trainer, trainer.rank() % 3, steps);
      EXPECT_GT(trainer.stats().sent_bytes, 0);
      EXPECT_GT(trainer.stats().misses, 0);
    };
    RunJob(ranks, play, {.cache_bytes = std::max(RecordedCacheBytes(percent) / ranks, 64 * kKiB)},
           CreateRecordedTables(store_));
    ExpectBaseline(store_, digest, steps);
  }
};
HOTROW_TEST_ON(RanksTest, DevicesForThreads());

::testing::AssertionResult Refused(const auto& result, const std::string& text) {
  return Fails(result, absl::StatusCode::kInvalidArgument, text);
}

TEST_P(RanksTest, ThreeRanksGiveTheBitsOfOne) { PlayOn(3, 1, kRecordedSteps); }

// Thirty-two ranks are more than there are samples.
TEST_P(RanksTest, ManyRanksGiveTheBitsOfOne) {
  if (on_cpu() || kSanitized) return PlayOn(8, 10, 20);
  PlayOn(32, 10, kRecordedSteps);
}

TEST_P(RanksTest, RanksOwnEqualSharesOfPatternedKeys) {
  Keys keys;
  for (Key i = 1; i <= 1000; ++i) keys.insert(keys.end(), {i * 8, i << 32});
  RunJob(4, [&](const Trainer& trainer) {
    CountUp(trainer, table_, trainer.rank() == 0 ? keys : Keys{});
    EXPECT_NEAR(trainer.stats().rows, 500, 80);
  });
  EXPECT_EQ(Must(table_.Lookup(keys)), Floats(2 * keys.size(), 0.25));
}

TEST_P(RanksTest, AllReduceAveragesOrSumsInTheOrderOfTheRanks) {
  for (const bool average : {true, false}) {
    const auto reduce = [&](const Trainer& trainer) {
      constexpr float kTerms[] = {1e8F, -1e8F, 3};  // In any other order the 3 is lost.
      for (const size_t count : {0, 1, 5, 1003}) {
        Floats values(count, kTerms[trainer.rank()]);
        Floats wanted(count);
        for (size_t i = 0; i < count; ++i) {
          if (trainer.rank() == 2) values[i] *= static_cast<float>(i + 1);
          wanted[i] = static_cast<float>((i + 1) * (average ? 1 : 3));
        }
        ASSERT_OK(trainer.AllReduce(values));
        EXPECT_EQ(values, wanted);
      }
    };
    RunJob(3, reduce, {.average_gradients = average});
  }
}

TEST_P(RanksTest, RanksMayRunOutOfBatchesAtDifferentTimes) {
  constexpr int kBatches[] = {1, 4, 0};
  const Keys keys = Sequence(0, 30);
  const auto train = [&](const Trainer& trainer) {
    Floats dense = {0};
    for (int epoch = 1; epoch <= 2; ++epoch) {
      for (int i = 0; i < kBatches[trainer.rank()]; ++i) {
        Backpropagate(trainer, table_, keys, -1);
        Floats gradient = {1};
        ASSERT_OK(trainer.AllReduce(gradient));
        dense[0] += gradient[0];
        ASSERT_OK(trainer.Step({.lr = 2}));
      }
      ASSERT_OK(trainer.Join(dense));
      EXPECT_EQ(dense[0], 5 * epoch);
      EXPECT_EQ(trainer.stats().steps, 4 * epoch);
    }
  };
  RunJob(3, train, {.average_gradients = false});
  EXPECT_EQ(Must(table_.Lookup(keys)), Floats(60, 20));
}

TEST_P(RanksTest, AnOverflowOnOneRankMakesAllSkip) {
  RunJob(3, [&](const Trainer& trainer) {
    const bool odd_one = trainer.rank() == 1;
    const Keys keys = Sequence(0, 30);
    Backpropagate(trainer, table_, keys, odd_one ? std::numeric_limits<float>::infinity() : -8);
    EXPECT_EQ(Must(trainer.Step({.loss_scale = 8})), StepOutcome::kSkipped);
    Backpropagate(trainer, table_, keys, -4);
    EXPECT_EQ(Must(trainer.Step({.loss_scale = 4, .skip = odd_one})), StepOutcome::kSkipped);
    Backpropagate(trainer, table_, keys, -2);
    EXPECT_EQ(Must(trainer.Step({.loss_scale = 2})), StepOutcome::kApplied);
  });
  EXPECT_EQ(Must(table_.Lookup(Sequence(0, 30))), Floats(60, 1));
}

TEST_P(RanksTest, BadInputOnOneRankIsAnErrorOnAllAndTheJobGoesOn) {
  RunJob(3, [&](const Trainer& trainer) {
    const bool wrong = trainer.rank() == 2;
    const Keys keys = Sequence(0, 30);
    Floats rows(4);
    const auto bags = [&](int64_t second) {
      return trainer.Prefetch({{"t", keys, Pooling::kSum, Offsets{0, second}}});
    };
    EXPECT_TRUE(Refused(trainer.Forward(bags(wrong ? -1 : 1), {rows}), "rank 2: the offsets"));
    EXPECT_TRUE(Refused(trainer.Forward(bags(wrong ? 31 : 1), {rows}), "only 30 keys"));

    const Batch batch = bags(1);
    ASSERT_OK(trainer.Forward(batch, {rows}));
    EXPECT_TRUE(Fails(trainer.Backward(wrong ? bags(1) : batch, {rows}),
                      absl::StatusCode::kFailedPrecondition, "rank 2: Backward needs a Forward"));
    EXPECT_TRUE(Refused(trainer.Backward(batch, {Floats(wrong ? 5 : 4, 1)}), "have 5 values"));
    ASSERT_OK(trainer.Backward(batch, {Floats(4, wrong ? std::nanf("") : 1)}));
    EXPECT_TRUE(Refused(trainer.Step(), "rank 2: a gradient or a weight for table \"t\" is NaN"));
    CountUp(trainer, table_, {100});
  });
  EXPECT_EQ(StoredRows(table_), (StoredRowMap{{100, {1, 1}}}));
}

TEST_P(RanksTest, RanksThatDisagreeAreToldHow) {
  Must(store_.CreateTable("u", CounterSpec(2)));
  const auto disagree = [&](const Trainer& trainer) {
    const bool first = trainer.rank() == 0;
    const Keys keys = {1};
    Floats rows(2);
    Floats more_rows(2);
    const Batch batch = trainer.Prefetch({{first ? "t" : "u", keys}, {first ? "u" : "t", keys}});
    EXPECT_TRUE(
        Refused(trainer.Forward(batch, {rows, more_rows}),
                "rank 0 has table \"t\" with no pooling as feature 0, but rank 1 has table "
                "\"u\" with no pooling as feature 0; all give the same tables in the same"));
    Backpropagate(trainer, table_, keys, -1);
    EXPECT_TRUE(Refused(first ? trainer.Flush() : trainer.Step().status(),
                        "rank 0 called Flush, but rank 1 called Step"));
    EXPECT_TRUE(Refused(trainer.Step({.lr = first ? 1 : 2}), "rank 1 has lr 2 for table \"t\""));
    EXPECT_TRUE(Refused(trainer.Step({.loss_scale = first ? 1 : 2}), "has a loss scale of 2"));
    EXPECT_TRUE(Refused(trainer.AllReduce(std::span(rows).first(first)), "AllReduce 0 values"));
    EXPECT_TRUE(Refused(trainer.Join(std::span(rows).first(first)), "gave Join 0 values"));
    ASSERT_OK(trainer.Flush());
    EXPECT_EQ(Must(table_.Count()), 0);
    ASSERT_OK(trainer.Step());
  };
  RunJob(2, disagree, {}, {"t", "u"});
  EXPECT_EQ(StoredRows(table_), (StoredRowMap{{1, {1, 1}}}));
}

TEST_P(RanksTest, RanksThatAreSetUpDifferentlyAllHearOfIt) {
  Must(store_.CreateTable("u", CounterSpec(2)));
  OnEachRank(2, [&](uint32_t rank) {
    TrainerOptions options = OnDevice({.rank = rank, .world_size = 2});
    EXPECT_TRUE(Refused(store_.CreateTrainer({rank == 0 ? "t" : "u"}, options),
                        "rank 0 has table \"t\", but rank 1 has table \"u\""));
    EXPECT_TRUE(Fails(store_.CreateTrainer({rank == 0 ? "t" : "v"}, options),
                      absl::StatusCode::kNotFound, "rank 1: "));
    options.average_gradients = rank == 0;
    EXPECT_TRUE(Refused(store_.CreateTrainer({"t"}, options), "average_gradients false"));
  });
}

TEST_P(RanksTest, AStalledRankGivesTheOthersAnErrorAndAllStillSaveTheirRows) {
  std::latch others_failed(2);
  const Keys keys = Sequence(0, 30);
  OnEachRank(3, [&](uint32_t rank) {
    const Trainer trainer = NewTrainer({.publish_interval = {}, .rank = rank, .world_size = 3});
    CountUp(trainer, table_, keys);
    if (rank == 1) others_failed.wait();
    const absl::Status status = trainer.Step({.timeout = Seconds(0.5)}).status();
    EXPECT_THAT(std::string(status.message()), ::testing::HasSubstr("this job cannot go on"));
    if (rank != 1) others_failed.count_down();
    EXPECT_EQ(trainer.Close(), status);
  });
  EXPECT_EQ(Must(table_.Lookup(keys)), Floats(60, 1));
}

}  // namespace
}  // namespace hotrow::test
