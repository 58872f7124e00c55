// Expiry in one engine, by a clock that the tests move.

#include <atomic>
#include <future>
#include <set>
#include <thread>

#include "server/storage/log_record.h"
#include "tests/server/engine_fixture.h"
#include "tests/support/eventually.h"

namespace hotrow::test {
namespace {

using KeySet = std::set<Key>;

KeySet SetOf(std::span<const Key> keys) { return {keys.begin(), keys.end()}; }

class Expiry : public ::testing::Test {
 protected:
  static constexpr double kTtl = 100;

  void Open(const TableSpec& spec = {.dim = 3, .optimizer = Optimizer::kSgd, .ttl = kTtl}) {
    Restart();
    table_ = Must(engine_->CreateTable("t", spec, Soon()));
  }

  // As after a crash.
  void Restart() {
    engine_.reset();
    engine_ = Must(engine::Engine::Open({.directory = directory_.path(),
                                         .memory_bytes = 32 * kMiB,
                                         .shards = shards_,
                                         .wall_clock_ms = [this] { return now_ms_.load(); }}));
  }

  void Pass(double seconds) { now_ms_ += static_cast<int64_t>(seconds * 1000); }
  void SetTtl(double ttl) { table_ = Must(engine_->AlterTable(table_, {.ttl = ttl}, Soon())); }
  StoreStatus Status() { return Must(engine_->GetStatus(Soon())); }

  void Write(std::span<const Key> keys, WriteOp op = WriteOp::kAssign) {
    const std::vector<float> rows(keys.size() * FloatsOf(op, table_.spec), 1);
    const WritePart part = {&table_, op, keys, rows};
    EXPECT_OK(engine_->Write({&part, 1}, Soon()));
  }

  KeySet Stored() {
    KeySet keys;
    for (std::optional<uint64_t> next = 0; next;) {
      const ScanPage page = Must(engine_->Scan(table_, Columns::kNone, *next, Soon()));
      keys.insert(page.keys.begin(), page.keys.end());
      next = page.next_hash;
    }
    return keys;
  }

  // A sweep that takes too many goes below the number, or leaves other keys.
  void ExpectOnly(const std::vector<Key>& keys) {
    EXPECT_TRUE(Eventually([&] { return Stored().size() <= keys.size(); }));
    EXPECT_EQ(Stored(), SetOf(keys));
  }

  const TempDir directory_;
  std::atomic<uint64_t> now_ms_{1'800'000'000'500};
  uint32_t shards_ = 4;
  std::unique_ptr<engine::LocalEngine> engine_;
  TableInfo table_;
};

TEST_F(Expiry, EveryKindOfWriteRenewsARowAndAReadDoesNot) {
  Open();
  Write(KeyRange(0, 400));
  ASSERT_OK(engine_->Flush(Soon()));
  Pass(10);
  Write(KeyRange(0, 100), WriteOp::kAssign);
  Write(KeyRange(100, 100), WriteOp::kPush);
  Write(KeyRange(200, 100), WriteOp::kAssignFullRow);
  const std::vector<Key> read = KeyRange(300, 100);
  const ReadPart part = {&table_, Columns::kNone, read};
  ASSERT_OK(engine_->Read({&part, 1}, Soon()));
  Pass(kTtl - 0.001);
  ExpectOnly(KeyRange(0, 300));
  Pass(kTtl / 10 + 1);
  ExpectOnly({});
}

TEST_F(Expiry, WriteTimesSurviveInTheLogAndOnTheSsd) {
  Open({.dim = 8, .dtype = Dtype::kInt8, .ttl = kTtl});
  Write(KeyRange(0, 101));
  Pass(50);
  Write(KeyRange(101, 101));
  ASSERT_OK(engine_->Flush(Soon()));
  Write(KeyRange(202, 101));
  Pass(-50);
  Write(KeyRange(303, 101));
  engine_.reset();
  Pass(kTtl + 1);
  Restart();
  ExpectOnly(KeyRange(101, 202));

  // The erasure is in the log too: no clock brings the rows back.
  Pass(-kTtl);
  Restart();
  EXPECT_EQ(Stored(), SetOf(KeyRange(101, 202)));
}

TEST_F(Expiry, RowsFromBeforeTheTtlGetAWholeOneAndKeepTheirValues) {
  shards_ = 1;
  Open({.dim = 3, .optimizer = Optimizer::kAdagrad});
  const std::vector<Key> keys = KeyRange(0, 200);
  Write(std::span(keys).first(100), WriteOp::kPush);
  ASSERT_OK(engine_->Flush(Soon()));
  Write(std::span(keys).subspan(100), WriteOp::kPush);
  const ScanPage before = Must(engine_->Scan(table_, Columns::kFullRow, 0, Soon()));
  Pass(10 * kTtl);
  const uint64_t log_bytes = Status().log_bytes;
  SetTtl(kTtl);
  ASSERT_TRUE(Eventually([&] { return Status().log_bytes > log_bytes; }));
  Pass(-20);
  Write(KeyRange(1000, 10));
  Pass(20 + kTtl - 1);
  ExpectOnly(keys);
  EXPECT_EQ(Must(engine_->Scan(table_, Columns::kFullRow, 0, Soon())).rows, before.rows);
  Pass(kTtl / 10 + 1);
  ExpectOnly({});
}

TEST_F(Expiry, FollowsATtlThatIsRemovedAndSetAgain) {
  Open();
  Write(KeyRange(0, 200));
  ASSERT_OK(engine_->Flush(Soon()));
  SetTtl(0);
  Pass(10 * kTtl);
  Write(KeyRange(0, 100));  // Their old times must not count any more.

  // Another table shows when sweeps have run.
  const TableInfo kept =
      std::exchange(table_, Must(engine_->CreateTable("other", {.dim = 1, .ttl = kTtl}, Soon())));
  Write(KeyRange(0, 100));
  Pass(kTtl + 1);
  ExpectOnly({});
  table_ = kept;
  EXPECT_EQ(Stored().size(), 200U);

  SetTtl(2 * kTtl);
  ExpectOnly(KeyRange(0, 100));
}

TEST_F(Expiry, GivesTheDiskSpaceBackWithoutFurtherWrites) {
  Open({.dim = 256, .ttl = kTtl});
  for (Key first = 0; first < 12000; first += 2000) Write(KeyRange(first, 2000));
  ASSERT_OK(engine_->Flush(Soon()));
  Pass(50);
  Write(KeyRange(0, 100));
  ASSERT_GT(Status().ssd_bytes, 12'000'000U);
  Pass(51);
  ExpectOnly(KeyRange(0, 100));
  EXPECT_TRUE(Eventually([&] { return Status().ssd_bytes + Status().log_bytes < 2 * kMiB; }));
}

enum class Rival { kInTheBuffer, kOnTheSsd, kInTheSameGroup };

class ExpiryRace : public Expiry, public ::testing::WithParamInterface<Rival> {
 protected:
  // Writes keys 0 to 9 between a sweep's scan and its turn, and returns the keys that it erases.
  KeySet ErasedDespiteAWrite(engine::Proposal& sweep) {
    const std::vector<Key> keys = KeyRange(0, 10);
    const std::vector<float> rows(keys.size() * table_.spec.dim);
    const WritePart part = {&table_, WriteOp::kAssign, keys, rows};
    const std::unique_ptr<engine::Proposal> rival = Must(engine_->Propose({}, {&part, 1}));
    std::vector<engine::Proposal*> group = {&sweep};
    if (GetParam() == Rival::kInTheSameGroup) {
      group.insert(group.begin(), rival.get());
    } else {
      Write(keys);
      EXPECT_OK(GetParam() == Rival::kOnTheSsd ? engine_->Flush(Soon()) : absl::OkStatus());
    }
    const std::string entry = engine_->replicas().Compute(group, Soon())[0];
    KeySet erased;
    for (const storage::LoggedWrite& write : Must(storage::ParseWrites(entry))) {
      for (const storage::LoggedPart& logged : write.parts) {
        if (logged.row_floats == 0) erased.insert(logged.keys.begin(), logged.keys.end());
      }
    }
    return erased;
  }
};

INSTANTIATE_TEST_SUITE_P(, ExpiryRace,
                         ::testing::Values(Rival::kInTheBuffer, Rival::kOnTheSsd,
                                           Rival::kInTheSameGroup));

TEST_P(ExpiryRace, ARowWrittenAfterTheScanIsSpared) {
  shards_ = 1;
  Open();
  engine_->StopExpiring();
  Write(KeyRange(0, 30));
  ASSERT_OK(engine_->Flush(Soon()));
  Pass(kTtl + 1);
  std::promise<KeySet> erased;
  engine_->StartExpiring([] { return std::vector<bool>{true}; },
                         [&](engine::Proposal& sweep, Deadline /*deadline*/) {
                           erased.set_value(ErasedDespiteAWrite(sweep));
                           return absl::OkStatus();
                         });
  EXPECT_EQ(erased.get_future().get(), SetOf(KeyRange(10, 20)));
  engine_->StopExpiring();
}

}  // namespace
}  // namespace hotrow::test
