// Steps that neither copy their gradients nor wait for the GPU.

#include <cmath>

#include "tests/cuda/gpu_memory.h"
#include "tests/cuda/gpu_scenes.h"
#include "tests/train/trained_tables.h"

namespace hotrow::test {
namespace {

using absl::StatusCode;

class QueuedStepTest : public TrainTest {
 protected:
  void SetUp() override {
    TrainTest::SetUp();
    if (IsSkipped() || HasFailure()) return;
    own_stream_ = std::make_unique<GpuStream>();
    stream_ = own_stream_->get();
    on_stream_.stream = step_.stream = stream_;
  }

  void Pass(const Trainer& trainer, const Keys& keys, const Floats& gradients) {
    const Batch batch = trainer.Prefetch({{"", keys}}, on_stream_);
    Check(trainer.Forward(batch, {Keep(Floats(gradients.size()))}, on_stream_));
    Check(trainer.BackwardInPlace(batch, {Keep(gradients)}, on_stream_));
  }

  std::span<float> Keep(const Floats& values) {
    return arrays_.emplace_back(std::make_unique<GpuArray<float>>(values, stream_))->span();
  }

  std::unique_ptr<GpuStream> own_stream_;
  cudaStream_t stream_ = nullptr;
  TrainCallOptions on_stream_;
  StepOptions step_;
  std::vector<std::unique_ptr<GpuArray<float>>> arrays_;
};
HOTROW_TEST_ON(QueuedStepTest, GpuDevices());

TEST_P(QueuedStepTest, StepsOnRowsFromEitherTierWaitForNothing) {
  constexpr size_t kDim = 250;
  const Table wide = Must(store_.CreateTable("wide", CounterSpec(kDim)));
  const Trainer trainer = NewTrainer({.cache_bytes = 256 * kKiB, .publish_interval = {}}, {"wide"});
  const std::span<float> rows = Keep(Floats(20 * kDim));
  const std::span<float> gradients = Keep(Floats(20 * kDim, -1));
  const auto step = [&](const Batch& batch) {
    Check(trainer.Forward(batch, {rows}, on_stream_));
    Check(trainer.BackwardInPlace(batch, {gradients}, on_stream_));
    Check(trainer.QueueStep(step_));
  };
  for (Key first = 0; first < 400; first += 20) {
    step(trainer.Prefetch({{"wide", Sequence(first, 20)}}, on_stream_));
  }
  Keys spread(20);
  for (size_t i = 0; i < spread.size(); ++i) spread[i] = 20 * i;
  const Batch batches[] = {trainer.Prefetch({{"wide", spread}}, on_stream_),
                           trainer.Prefetch({{"wide", spread}}, on_stream_)};
  ASSERT_OK(trainer.Flush());  // It follows their admission.
  EXPECT_GT(trainer.stats().host_hits, 0);
  {
    const StalledStream stall(stream_);
    for (const Batch& batch : batches) step(batch);
  }
  ASSERT_OK(trainer.Close());
  for (const auto& [key, row] : StoredRows(wide)) {
    ASSERT_EQ(row, Floats(kDim, key % 20 == 0 ? 3 : 1)) << key;
  }
  EXPECT_EQ(Must(wide.Count()), 400);
}

TEST_P(QueuedStepTest, ANanChangesNoRowAndIsReportedOnceByALaterCall) {
  const Trainer trainer = NewTrainer();
  absl::Status reported;
  const auto note = [&](const absl::Status& status) {
    EXPECT_TRUE(status.ok() || reported.ok()) << status;
    reported.Update(status);
  };
  for (const float last : {-1.0F, std::nanf(""), -1.0F}) {
    Pass(trainer, {1, 2}, {-1, -1, -1, last});
    note(trainer.QueueStep(step_));
  }
  note(trainer.Flush());
  EXPECT_TRUE(Fails(reported, StatusCode::kInvalidArgument, "for table \"t\" is NaN"));
  EXPECT_EQ(StoredRows(table_), (StoredRowMap{{1, {2, 2}}, {2, {2, 2}}}));
  EXPECT_EQ(trainer.stats().steps, 2);
  EXPECT_OK(trainer.Close());
}

TEST_P(QueuedStepTest, TheLastStepsOverflowIsReportedByClose) {
  TableSpec spec = CounterSpec(2);
  spec.dtype = Dtype::kFp16;
  const Table half = Must(store_.CreateTable("half", spec));
  const Trainer trainer = NewTrainer({}, {"half"});
  Pass(trainer, {1, 2}, {-1, -1, -1, -1e6});
  absl::Status status = trainer.QueueStep(step_);
  status.Update(trainer.Close());
  EXPECT_TRUE(Fails(status, StatusCode::kOutOfRange, "key 2 in table \"half\""));
  EXPECT_EQ(Must(half.Lookup(Keys{1, 2})), (Floats{1, 1, 0, 0}));
}

TEST_P(QueuedStepTest, ANanInAnyPassSkipsAScaledStepAndSparesTheNext) {
  const Trainer trainer = NewTrainer();
  const StepOptions scaled = {.loss_scale = 2, .stream = stream_};
  Pass(trainer, {1}, {INFINITY, 0});
  Pass(trainer, {2}, {-2, -2});
  ASSERT_OK(trainer.QueueStep(scaled));
  Pass(trainer, {1}, {INFINITY, 0});
  EXPECT_EQ(Must(trainer.GradientNorms(2, on_stream_)), std::vector<double>{INFINITY});
  ASSERT_OK(trainer.QueueStep({.skip = true, .stream = stream_}));
  Pass(trainer, {3}, {-2, -2});
  Pass(trainer, {3, 4}, {-4, -4, -2, -2});
  EXPECT_EQ(Must(trainer.Step(scaled)), StepOutcome::kApplied);
  EXPECT_EQ(trainer.stats().steps, 1);
  EXPECT_EQ(trainer.stats().skipped_steps, 2);
  ASSERT_OK(trainer.Close());
  EXPECT_EQ(StoredRows(table_), (StoredRowMap{{3, {3, 3}}, {4, {1, 1}}}));
}

}  // namespace
}  // namespace hotrow::test
