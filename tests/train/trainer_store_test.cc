// A lone rank and its store: the lease, publishing and closing.

#include "client/train/trainer_core.h"
#include "common/catalog.h"
#include "tests/cuda/scripted_store.h"
#include "tests/support/eventually.h"
#include "tests/train/trained_tables.h"

namespace hotrow::test {
namespace {

constexpr absl::StatusCode kPrecondition = absl::StatusCode::kFailedPrecondition;

using TrainerStoreTest = TrainTest;
HOTROW_TEST_ON(TrainerStoreTest, AllDevices());

TEST_P(TrainerStoreTest, AServingCacheFollowsWithoutAFlushOrAnotherStep) {
  const Cache cache = Must(table_.CreateCache({.device = "cpu"}));
  const Trainer trainer = NewTrainer({.publish_interval = Seconds(0.01)});
  for (const float count : {1.0F, 2.0F}) {
    CountUp(trainer, table_, {1});
    Floats row(2);
    EXPECT_TRUE(Eventually([&] { return cache.Lookup(Keys{1}, row).ok() && row[0] == count; }));
  }
}

TEST_P(TrainerStoreTest, OthersMayWriteOnlyAfterReleaseAndTheTrainerThenSeesIt) {
  const Trainer trainer = NewTrainer({.job = "nightly"});
  const Keys keys = {1, 2};
  const Batch batch = Backpropagate(trainer, table_, keys, -1);
  EXPECT_TRUE(Fails(table_.Erase(keys), kPrecondition, "nightly"));
  EXPECT_TRUE(Fails(trainer.Release(), kPrecondition, "gradients await a step"));
  ASSERT_OK(trainer.Step());
  CountUp(trainer, table_, {3});
  ASSERT_OK(trainer.Release());

  ASSERT_OK(table_.Erase(Keys{1}));
  ASSERT_OK(table_.Push(Keys{2, 3}, Floats(4, -10)));
  EXPECT_TRUE(Fails(trainer.Backward(batch, {Floats(4)}), kPrecondition, "before Release"));
  EXPECT_EQ(ForwardOf(trainer, batch, 4), (Floats{0, 0, 11, 11}));
  EXPECT_TRUE(Fails(table_.Erase(keys), kPrecondition, "nightly"));
  CountUp(trainer, table_, {3});
  ASSERT_OK(trainer.Close());
  EXPECT_EQ(StoredRows(table_), (StoredRowMap{{2, {11, 11}}, {3, {12, 12}}}));
  EXPECT_OK(table_.Erase(keys));
}

TEST_P(TrainerStoreTest, AnotherJobIsRefusedAndANewerAttemptFencesTheOlder) {
  const Trainer older = NewTrainer({.publish_interval = {}, .job = "nightly"});
  CountUp(older, table_, {1});
  const Trainer unnamed = NewTrainer();
  const Batch batch = unnamed.Prefetch({});
  EXPECT_TRUE(Fails(unnamed.Forward(batch, {}), kPrecondition, "nightly"));

  const Trainer newer = NewTrainer({.job = "nightly", .continue_unfinished = true});
  CountUp(newer, table_, {2});
  EXPECT_TRUE(Fails(older.Flush(), kPrecondition, "can no longer write"));
  EXPECT_TRUE(Fails(older.Close(), kPrecondition, "can no longer write"));
  EXPECT_OK(older.Close());
  ASSERT_OK(newer.Close());
  EXPECT_EQ(StoredRows(table_), (StoredRowMap{{2, {1, 1}}}));
  EXPECT_OK(unnamed.Forward(batch, {}));
}

TEST_P(TrainerStoreTest, ClosingTheStoreOrLettingGoSavesTheRows) {
  Batch outlives;
  {
    const Trainer dropped = NewTrainer({.publish_interval = {}});
    CountUp(dropped, table_, {1});
    outlives = dropped.Prefetch({{"t", Sequence(0, 100)}});
  }
  const Trainer trainer = NewTrainer({.publish_interval = {}});
  CountUp(trainer, table_, {1});
  ASSERT_OK(store_.Close());
  const Store again = Must(Store::Open(directory_.path()));
  EXPECT_EQ(StoredRows(Must(again.GetTable("t"))), (StoredRowMap{{1, {2, 2}}}));
  EXPECT_THAT(Must(again.ListLeases()), ::testing::IsEmpty());
}

// Misses the first request to end a lease.
class ForgetfulLeaseStore final : public ScriptedStore, public CatalogBackend {
 public:
  ForgetfulLeaseStore(const StoreScript& script, bool& leased)
      : ScriptedStore(script), leased_(leased) {}

  absl::StatusOr<TableInfo> GetTable(std::string_view name, Deadline) override {
    return TableInfo{.name = std::string(name), .spec = CounterSpec(2)};
  }
  absl::StatusOr<std::vector<TableInfo>> ListTables(Deadline) override {
    return std::vector<TableInfo>();
  }
  CatalogBackend* catalog() override { return this; }
  absl::StatusOr<std::vector<TableInfo>> ChangeCatalog(const CatalogChange&, Deadline) override {
    return std::vector<TableInfo>();
  }
  absl::StatusOr<std::vector<ModelRecord>> ListModels(std::string_view, bool, Deadline) override {
    return std::vector<ModelRecord>();
  }
  absl::StatusOr<std::vector<UnfinishedJob>> ListUnfinishedJobs(Deadline) override {
    return std::vector<UnfinishedJob>();
  }
  absl::Status Flush(Deadline) override { return absl::OkStatus(); }
  absl::Status RenewLease(std::span<const TableInfo>, uint64_t, Deadline) override {
    return absl::OkStatus();
  }
  absl::StatusOr<uint64_t> TakeLease(std::span<const TableInfo>, const LeaseTerms&,
                                     Deadline) override {
    leased_ = true;
    return 1;
  }
  absl::Status EndLease(std::span<const TableInfo>, uint64_t, Deadline) override {
    if (!std::exchange(asked_, true)) return absl::DeadlineExceededError("no answer");
    leased_ = false;
    return absl::OkStatus();
  }

 private:
  bool& leased_;
  bool asked_ = false;
};

TEST_P(TrainerStoreTest, AReleaseThatFailedAtItsVeryEndCanBeRepeated) {
  using internal::TrainCall;
  const StoreScript script;
  bool leased = false;
  const auto session = std::make_shared<internal::Session>(
      std::make_unique<ForgetfulLeaseStore>(script, leased), false, Seconds(60));
  const auto trainer = Must(internal::TrainerCore::Create(session, {"t"}, OnDevice()));
  ASSERT_OK(trainer->Forward(TrainCall::kForward, trainer->Prefetch({}, nullptr), {}, {}));
  EXPECT_TRUE(Fails(trainer->Plain(TrainCall::kRelease, {}, {}),
                    absl::StatusCode::kDeadlineExceeded, "no answer"));
  ASSERT_OK(trainer->Plain(TrainCall::kRelease, {}, {}));
  EXPECT_FALSE(leased);
}

}  // namespace
}  // namespace hotrow::test
