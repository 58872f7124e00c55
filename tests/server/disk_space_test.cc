// Disk space comes back, whatever gets in the way.

#include <pthread.h>

#include <atomic>
#include <thread>

#include "server/storage/rewrite_backoff.h"
#include "tests/server/engine_fixture.h"
#include "tests/server/simulated_disk.h"
#include "tests/support/eventually.h"
#include "tests/support/files.h"

namespace hotrow::test {
namespace {

bool OnAThreadOfRocksDb() {
  char name[16] = {};
  pthread_getname_np(pthread_self(), name, sizeof name);
  return std::string_view(name).starts_with("rocksdb");
}

class DiskSpace : public ::testing::Test {
 protected:
  TableInfo FlushedTableOfFourMegabytes() {
    TableInfo table = Must(store_.engine->CreateTable("bulk", {.dim = 256}, Soon()));
    const std::vector<float> rows(size_t{1000} * 256, 1);
    for (Key first = 0; first < 4000; first += 1000) {
      const std::vector<Key> keys = KeyRange(first, 1000);
      const WritePart part = {&table, WriteOp::kAssign, keys, rows};
      EXPECT_OK(store_.engine->Write({&part, 1}, Soon()));
    }
    EXPECT_OK(store_.engine->Flush(Soon()));
    EXPECT_GT(RowBytes(), 4'000'000U);
    return table;
  }

  uint64_t RowBytes() const { return BytesUnder(directory_.path() + "/rows"); }
  bool SpaceComesBack() const {
    return Eventually([&] { return RowBytes() < kMiB; });
  }

  const TempDir directory_;
  CounterStore store_{directory_.path()};
};

TEST_F(DiskSpace, ComesBackFromTablesThatAreDroppedDuringLookups) {
  store_.Open();
  ASSERT_OK(store_.Increment(KeyRange(0, 1000)));
  const std::jthread reader([&](const std::stop_token& stop) {
    const std::vector<Key> on_no_tier = KeyRange(5000, 200);
    while (!stop.stop_requested()) EXPECT_OK(store_.Read(on_no_tier).status());
  });
  for (int round = 0; round < 20; ++round) {
    ASSERT_OK(store_.engine->DropTable(FlushedTableOfFourMegabytes(), Soon()));
    ASSERT_TRUE(SpaceComesBack()) << "in round " << round;
  }
  EXPECT_THAT(Must(store_.Read(KeyRange(0, 1000))), ::testing::Each(1));
}

TEST_F(DiskSpace, ComesBackFromADroppedTableOnceAFullDiskHasRoomForTheRewrite) {
  const auto disk = std::make_shared<SimulatedDisk>(directory_.path(), 1);
  store_.options.file_system = disk;
  store_.options.direct_io = false;
  store_.Open();
  ASSERT_OK(store_.Increment(KeyRange(0, 1000)));
  const TableInfo bulk = FlushedTableOfFourMegabytes();
  ASSERT_TRUE(Eventually([&] { return !store_.Status().compacting; }));
  disk->SetBeforeChange([full = &disk->full] {
    if (OnAThreadOfRocksDb()) *full = true;
  });
  ASSERT_OK(store_.engine->DropTable(bulk, Soon()));
  ASSERT_TRUE(Eventually([&] { return !store_.Status().problems.empty(); }));
  EXPECT_GT(RowBytes(), 4'000'000U);

  disk->SetBeforeChange([] {});
  disk->full = false;
  EXPECT_TRUE(SpaceComesBack());
  EXPECT_THAT(Must(store_.Read(KeyRange(0, 1000))), ::testing::Each(1));
}

TEST(RewriteBackoff, PausesDoubleUpToAnHourAndStartOverAfterASuccess) {
  using std::chrono::seconds;
  const storage::RewriteBackoff::Prospects same = {.free_bytes = 500, .dead_bytes = 800};
  storage::RewriteBackoff backoff;
  storage::RewriteBackoff::Time now;
  const auto pause_after_failure = [&] {
    backoff.NoteFailure(same, now);
    int pause = 0;
    for (; !backoff.Allows(same, now); now += seconds(1)) ++pause;
    return pause;
  };
  EXPECT_TRUE(backoff.Allows(same, now));
  for (const int pause : {2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 3600, 3600}) {
    EXPECT_EQ(pause_after_failure(), pause);
  }
  backoff.NoteSuccess();
  EXPECT_EQ(pause_after_failure(), 2);
}

TEST(RewriteBackoff, ClearlyBetterProspectsEndAPause) {
  storage::RewriteBackoff backoff;
  backoff.NoteFailure({.free_bytes = 500, .dead_bytes = 800}, {});
  EXPECT_FALSE(backoff.Allows({.free_bytes = 600, .dead_bytes = 900}, {}));
  EXPECT_TRUE(backoff.Allows({.free_bytes = 601, .dead_bytes = 800}, {}));
  EXPECT_TRUE(backoff.Allows({.free_bytes = 500, .dead_bytes = 901}, {}));
}

}  // namespace
}  // namespace hotrow::test
