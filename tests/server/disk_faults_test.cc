// Loss of power, a full disk and failing syncs.

#include <sched.h>
#include <sys/mount.h>

#include <fstream>
#include <random>
#include <thread>

#include "hotrow/write_outcome.h"
#include "server/storage/log.h"
#include "tests/server/engine_fixture.h"
#include "tests/server/simulated_disk.h"
#include "tests/support/machine.h"

namespace hotrow::test {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;

class DiskFaults : public ::testing::Test {
 protected:
  DiskFaults() {
    store_.options.file_system = disk_;
    store_.options.direct_io = false;
    store_.options.boot_id = 1;
  }

  // The counters that a store finds in `image` after the machine has restarted.
  static CounterStore::Counts CountsAfterRestart(const SimulatedDisk::Image& image) {
    const TempDir copy;
    SimulatedDisk::Restore(image, copy.path());
    CounterStore restarted(copy.path());
    restarted.options.boot_id = 2;
    restarted.Open();
    CounterStore::Counts counts = restarted.ScanAll();
    restarted.Open();  // What recovery left must itself be sound.
    EXPECT_EQ(restarted.ScanAll(), counts);
    return counts;
  }

  // Writes at random while the power is cut at random, and checks that each cut leaves the store as
  // it was after some write. Returns how many of the cuts lost an acknowledged one.
  size_t CutsThatLoseWrites(Durability durability) {
    struct Cut {
      SimulatedDisk::Image image;
      size_t acknowledged;
      size_t flushed;
    };
    std::vector<Cut> cuts;
    std::atomic<size_t> acknowledged = 0;
    std::atomic<size_t> flushed = 0;
    std::mt19937 when(5);
    disk_->before_change = [&] {
      const unsigned odds = acknowledged == 0 ? 8 : 20;
      if (when() % (kSanitized ? 6 * odds : odds) != 0) return;
      cuts.push_back({disk_->CutPower(), acknowledged, flushed});
    };

    store_.options.durability = durability;
    store_.Open();
    std::vector<CounterStore::Counts> history(1);
    std::mt19937 random(6);
    for (int step = 1; step <= 150; ++step) {
      const std::vector<Key> keys = KeyRange(random() % 3000, 1 + random() % 300);
      CounterStore::Counts counts = history.back();
      const bool erase = step % 7 == 0;
      for (const Key key : keys) erase ? counts.erase(key) : ++counts[key];
      history.push_back(std::move(counts));
      EXPECT_OK(erase ? store_.Erase(keys) : store_.Increment(keys));
      ++acknowledged;
      if (step % 40 == 0) {
        EXPECT_OK(store_.engine->Flush(Soon()));
        flushed = acknowledged.load();
      }
      if (step % 55 == 0 && durability != Durability::kNone) store_.Open();
    }
    store_.engine.reset();
    disk_->before_change = [] {};

    EXPECT_GT(cuts.size(), kSanitized ? 2U : 15U);
    size_t losing = 0;
    for (const Cut& cut : cuts) {
      const CounterStore::Counts counts = CountsAfterRestart(cut.image);
      size_t writes = std::min(cut.acknowledged + 1, history.size() - 1);
      while (writes > cut.flushed && history[writes] != counts) --writes;
      EXPECT_TRUE(history[writes] == counts) << "after " << cut.acknowledged << " writes";
      losing += writes < cut.acknowledged ? 1 : 0;
    }
    return losing;
  }

  const TempDir directory_;
  const std::shared_ptr<SimulatedDisk> disk_ =
      std::make_shared<SimulatedDisk>(directory_.path(), 1);
  CounterStore store_{directory_.path()};
};

TEST_F(DiskFaults, ASyncedWriteTakesOneAppendAndOneSync) {
  store_.options.durability = Durability::kSync;
  store_.Open();
  const std::thread::id writer = std::this_thread::get_id();
  size_t changes = 0;
  disk_->SetBeforeChange([&] { changes += std::this_thread::get_id() == writer ? 1 : 0; });
  for (int i = 0; i < 10; ++i) EXPECT_OK(store_.Increment(KeyRange(0, 1)));
  disk_->SetBeforeChange([] {});
  EXPECT_EQ(changes, 20U);
}

TEST_F(DiskFaults, SyncingTheLogCoversItsEarlierFilesAndOutlastsAFailedSync) {
  const storage::Directory directory(disk_, store_.options.directory + "/log");
  storage::Log log(directory, /*sync=*/false, /*boot_id=*/1);
  ASSERT_OK(log.Create());
  const auto append = [&] {
    std::string record(storage::kRecordHeaderBytes + 8, 'x');
    EXPECT_OK(log.Append(record));
  };
  for (int file = 0; file < 3; ++file) {
    log.Rotate();
    append();
  }
  ASSERT_OK(log.Sync());
  for (int cut = 0; cut < 8; ++cut) {
    const TempDir copy;
    SimulatedDisk::Restore(disk_->CutPower(), copy.path());
    storage::Log restarted({rocksdb::FileSystem::Default(), copy / "log"}, false, /*boot_id=*/2);
    ASSERT_OK(restarted.Recover(
        1, [](std::string_view) { return absl::OkStatus(); },
        [](const std::string& loss) { return absl::DataLossError(loss); }));
    EXPECT_EQ(restarted.next_record(), 4U);
  }

  // A second try would succeed without having written anything.
  append();
  disk_->syncs_fail = true;
  EXPECT_FALSE(log.Sync().ok());
  disk_->syncs_fail = false;
  EXPECT_FALSE(log.Sync().ok());
  log.Rotate();
  storage::SpentFile spent;
  log.Trim(log.next_record(), spent);
  append();
  EXPECT_OK(log.Sync());
}

TEST_F(DiskFaults, SyncLosesNothingWithThePower) {
  EXPECT_EQ(CutsThatLoseWrites(Durability::kSync), 0U);
}

// That these two do lose writes shows that the test above could fail.
TEST_F(DiskFaults, LogLosesOnlyItsUnflushedTailWithThePower) {
  EXPECT_GT(CutsThatLoseWrites(Durability::kLog), 0U);
}

TEST_F(DiskFaults, NoneReopensWithWholeRowsAndAllThatWasFlushed) {
  EXPECT_GT(CutsThatLoseWrites(Durability::kNone), 0U);
}

TEST_F(DiskFaults, SwitchingToSyncSecuresTheOlderLogToo) {
  const std::vector<Key> keys = KeyRange(0, 10);
  store_.Open();
  ASSERT_OK(store_.Increment(keys));
  store_.options.durability = Durability::kSync;
  store_.Open();
  ASSERT_OK(store_.Increment(keys));
  store_.engine.reset();
  for (int i = 0; i < 4; ++i) EXPECT_EQ(CountsAfterRestart(disk_->CutPower()).at(9), 2);
}

TEST_F(DiskFaults, AFullDiskRefusesWritesServesReadsAndRecovers) {
  constexpr auto kFull = absl::StatusCode::kResourceExhausted;
  const std::vector<Key> keys = KeyRange(0, 5000);
  store_.Open();
  ASSERT_OK(store_.Increment(keys));
  ASSERT_OK(store_.Increment(keys));
  ASSERT_OK(store_.engine->Flush(Soon()));
  ASSERT_OK(store_.Increment(std::span(keys).first(1)));

  disk_->full = true;
  for (int attempt = 0; attempt < 3; ++attempt) {
    const absl::Status status = store_.Increment(keys);
    EXPECT_TRUE(Fails(status, kFull, "the disk is full"));
    EXPECT_EQ(OutcomeOf(status), WriteOutcome::kNotApplied);
  }
  EXPECT_TRUE(Fails(store_.engine->Flush(Soon()), kFull, "the disk is full"));
  EXPECT_TRUE(Fails(store_.engine->CreateTable("more", {.dim = 1}, Soon()), kFull, "disk is full"));
  EXPECT_THAT(store_.Status().problems, ::testing::Contains(HasSubstr("the disk is full")));
  EXPECT_THAT(Must(store_.Read(std::span(keys).subspan(1))), Each(2));
  EXPECT_EQ(store_.ScanAll().at(0), 3);

  disk_->full = false;
  ASSERT_OK(store_.Increment(keys));
  ASSERT_OK(store_.engine->Flush(Soon()));
  EXPECT_THAT(store_.Status().problems, ::testing::IsEmpty());
  store_.Open();
  EXPECT_THAT(Must(store_.Read(std::span(keys).subspan(1))), Each(3));
  EXPECT_EQ(Must(store_.engine->ListTables(Soon())).size(), 1U);
}

TEST(RealDisk, OneThatFillsUpStopsOnlyWritesUntilItIsFreed) {
  const TempDir directory;
  // In a mount namespace of its own, the mount goes with the process whatever happens.
  if (unshare(CLONE_NEWNS) != 0 ||
      mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
      mount("tmpfs", directory.path().c_str(), "tmpfs", 0, "size=8m") != 0) {
    GTEST_SKIP() << "needs the privilege to mount a file system";
  }
  const auto fill_disk = [&] {
    std::ofstream(directory / "ballast") << std::string(9 * kMiB, 'x');
  };
  CounterStore store(directory / "store");
  store.Open();
  ASSERT_OK(store.Increment(KeyRange(0, 5000)));
  fill_disk();
  EXPECT_TRUE(Fails(store.Increment(KeyRange(0, 5000)), absl::StatusCode::kResourceExhausted,
                    "disk is full"));
  for (int i = 0; i < 3; ++i) EXPECT_FALSE(store.engine->Flush(Soon()).ok());
  EXPECT_THAT(Must(store.Read(KeyRange(0, 5000))), Each(1));

  std::filesystem::remove(directory / "ballast");
  for (const Deadline deadline = Soon(); !store.Status().problems.empty();) {
    ASSERT_FALSE(deadline.expired()) << "health returns without a write";
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  ASSERT_OK(store.Increment(KeyRange(0, 5000)));
  store.engine.reset();
  fill_disk();
  EXPECT_TRUE(Fails(store.TryOpen(), absl::StatusCode::kResourceExhausted, "disk is full"));
  std::filesystem::remove(directory / "ballast");
  store.Open();
  EXPECT_THAT(Must(store.Read(KeyRange(0, 5000))), Each(2));
  store.engine.reset();
  umount2(directory.path().c_str(), MNT_DETACH);
}

TEST_F(DiskFaults, TheDiskMayFillAtAnyMoment) {
  std::mt19937 when(8);
  std::atomic<bool> armed = false;
  disk_->before_change = [&] {
    if (armed && when() % 25 == 0) disk_->full = true;
  };
  store_.Open();
  CounterStore::Counts expected;
  std::mt19937 random(9);
  size_t refused = 0;
  for (int step = 0; step < 300; ++step) {
    armed = true;
    const std::vector<Key> keys = KeyRange(random() % 3000, 300);
    const absl::Status status = store_.Increment(keys);
    if (status.ok()) {
      for (const Key key : keys) ++expected[key];
      continue;
    }
    ++refused;
    ASSERT_TRUE(Fails(status, absl::StatusCode::kResourceExhausted, "the disk is full"));
    ASSERT_EQ(OutcomeOf(status), WriteOutcome::kNotApplied);
    ASSERT_EQ(Must(store_.Read(keys)).back(),
              expected.contains(keys.back()) ? expected[keys.back()] : 0);
    armed = false;
    if (refused % 4 == 0) store_.engine.reset();
    disk_->full = false;
    if (refused % 4 == 0) store_.Open();
  }
  EXPECT_GT(refused, 10U);
  EXPECT_EQ(store_.ScanAll(), expected);

  armed = false;
  disk_->full = false;
  ASSERT_OK(store_.engine->Flush(Soon()));
  store_.engine.reset();
  disk_->before_change = [] {};
  store_.Open();
  EXPECT_EQ(store_.ScanAll(), expected);
}

TEST_F(DiskFaults, AFailedSyncSaysThatTheWriteMayHaveHappened) {
  const std::vector<Key> key = {1};
  store_.options.durability = Durability::kSync;
  store_.Open();
  disk_->syncs_fail = true;
  const absl::Status status = store_.Increment(key);
  EXPECT_TRUE(Fails(status, absl::StatusCode::kInternal, "Input/output error"));
  EXPECT_EQ(OutcomeOf(status), WriteOutcome::kUnknown);
  disk_->syncs_fail = false;
  ASSERT_OK(store_.Increment(key));
  const float before = Must(store_.Read(key))[0];
  store_.Open();
  EXPECT_EQ(Must(store_.Read(key))[0], before);
}

TEST_F(DiskFaults, ASyncMayFailAtAnyStepOfAWriteBack) {
  std::atomic<int> changes_left = 0;
  disk_->before_change = [&] { disk_->syncs_fail = --changes_left == 0; };
  store_.Open();
  for (int step = 1; step <= 30; ++step) {
    ASSERT_OK(store_.Increment(KeyRange(0, 10)));
    changes_left = step;
    // It succeeds if the attempt that fails has begun before it waits, since it then tries again.
    store_.engine->Flush(Soon()).IgnoreError();
    changes_left = 0;
    store_.Open();
    ASSERT_EQ(store_.ScanAll().at(9), step);
  }
  EXPECT_GT(disk_->failed_syncs, 0);
  store_.engine.reset();
}

TEST_F(DiskFaults, WritesBehindAStuckDiskKeepTheirDeadline) {
  static thread_local bool gets_stuck = false;
  std::atomic<int> stage = 0;
  disk_->before_change = [&] {
    if (!std::exchange(gets_stuck, false)) return;
    stage = 1;
    stage.notify_all();
    stage.wait(1);
  };
  store_.Open();
  const std::vector<Key> key = {1};
  std::thread stuck([&] {
    gets_stuck = true;
    EXPECT_OK(store_.Increment(key));
  });
  stage.wait(0);
  const WritePart erase = {&store_.table, WriteOp::kErase, key};
  const absl::Status status =
      store_.engine->Write({&erase, 1}, Deadline::After(std::chrono::milliseconds(50)));
  EXPECT_TRUE(Fails(status, absl::StatusCode::kDeadlineExceeded, "deadline"));
  EXPECT_EQ(OutcomeOf(status), WriteOutcome::kNotApplied);
  EXPECT_EQ(Must(store_.Read(key))[0], 0) << "a read neither waits nor sees an uncommitted write";
  stage = 2;
  stage.notify_all();
  stuck.join();
  EXPECT_EQ(Must(store_.Read(key))[0], 1);
  store_.engine.reset();
}

}  // namespace
}  // namespace hotrow::test
