// A worker that follows a model's versions, on every device.

#include <fmt/core.h>

#include <array>
#include <atomic>
#include <future>

#include "absl/cleanup/cleanup.h"
#include "tests/cuda/served_tables.h"

namespace hotrow::test {
namespace {

// Model "m" has roles "users" and "items". Rows tell their version, and so does their dim.
class ModelCacheTest : public ServedTest {
 protected:
  static constexpr size_t kStoredKeys = 3000;

  static CheckedRows RowsOfVersion(const std::string& role, uint64_t version) {
    return {role == "users" ? 0U : 1U, static_cast<uint32_t>(3 + version)};
  }

  void Publish(int version, const std::string& model = "m") const {
    std::map<std::string, std::string> tables;
    for (const std::string role : {"users", "items"}) {
      tables[role] = fmt::format("{}{}.{}", model, version, role);
      const Table table = Must(
          writer_store_->CreateTable(tables[role], {.dim = static_cast<uint32_t>(3 + version)}));
      const std::vector<Key> keys = KeyRange(0, kStoredKeys);
      ASSERT_OK(table.Assign(keys, RowsOfVersion(role, version).Make(keys, version)));
    }
    ASSERT_EQ(Must(writer_store_->PublishModel(model, tables)).live, version);
  }

  ModelCache Follow(const std::string& model = "m", uint64_t size_bytes = 2 * kMiB) const {
    return Must(reader_store_->CreateModelCache(
        model, {{size_bytes, on_cpu() ? "cpu" : "cuda", Seconds(3600)}, Seconds(0.01)}));
  }

  // Looks both tables up in one call, which must give the version's rows. Returns its misses.
  static uint64_t Check(const ServedModel& served, const std::vector<Key>& keys) {
    const uint64_t version = served.version().number;
    const uint64_t before = served.cache().stats().misses;
    std::vector<float> users(keys.size() * served.tables().at("users").spec.dim);
    std::vector<float> items(users.size());
    EXPECT_OK(served.cache().LookupMany({{"users", keys, users}, {"items", keys, items}}));
    EXPECT_TRUE(users == RowsOfVersion("users", version).Make(keys, static_cast<int>(version)));
    EXPECT_TRUE(items == RowsOfVersion("items", version).Make(keys, static_cast<int>(version)));
    return served.cache().stats().misses - before;
  }

  static ServedModel SwitchToNext(const ModelCache& model) {
    return Must(model.Switch(Must(model.AwaitNext({std::chrono::minutes(2)}))));
  }
};
HOTROW_TEST_ON(ModelCacheTest, AllDevices());

TEST_P(ModelCacheTest, APublishAndARollbackUnderLoadFailNoCallAndMixNoVersions) {
  Publish(1);
  Publish(1, "other");
  const ModelCache model = Follow("m", 256 * kKiB);  // Too small for the keys, so there are misses.
  const ModelCache other = Follow("other");
  Check(Must(other.Current()), KeyRange(0, 50));

  std::atomic<bool> done = false;
  std::array<std::atomic<uint64_t>, 2> last_served = {};
  const auto serve = [&](size_t thread) {
    std::mt19937_64 random(thread);
    for (std::vector<Key> keys(24); !done;) {
      for (Key& key : keys) key = random() % (1 + random() % kStoredKeys);
      const ServedModel served = Must(model.Current());
      Check(served, keys);
      last_served[thread] = served.version().number;
    }
  };
  std::array threads = {std::async(std::launch::async, serve, 0),
                        std::async(std::launch::async, serve, 1)};
  const auto expect_served = [&](uint64_t version) {
    EXPECT_TRUE(Eventually([&] { return last_served[0] == version && last_served[1] == version; }));
  };
  {
    const absl::Cleanup stop = [&] { done = true; };
    expect_served(1);
    for (int version = 2; version <= 4; ++version) {
      Publish(version);
      SwitchToNext(model);
      expect_served(version);
    }
    for (int version = 3; version >= 2; --version) {  // To the spare, and to one that is gone.
      ASSERT_OK(writer_store_->RollbackModel("m"));
      SwitchToNext(model);
      expect_served(version);
    }
  }
  for (auto& thread : threads) thread.get();
  EXPECT_EQ(Check(Must(other.Current()), KeyRange(0, 50)), 0);
  EXPECT_EQ(Must(other.GetStatus()).live, 1);
}

TEST_P(ModelCacheTest, ANewVersionIsWarmAndWaitsForTheApplication) {
  Publish(1);
  const ModelCache model = Follow();
  const std::vector<Key> used = KeyRange(100, 300);
  EXPECT_EQ(Check(Must(model.Current()), used), 600);
  EXPECT_TRUE(
      Fails(model.AwaitNext({Seconds(0.02)}), absl::StatusCode::kDeadlineExceeded, "\"m\""));

  Publish(2);
  const ModelVersion next = Must(model.AwaitNext());
  EXPECT_EQ(next.tables.at("users"), "m2.users");
  EXPECT_EQ(Must(model.GetStatus()).next, next);
  const ServedModel first = Must(model.Current());
  EXPECT_EQ(first.version().number, 1);
  const ServedModel second = Must(model.Switch(next));
  EXPECT_EQ(Check(second, used), 0);
  EXPECT_EQ(Check(first, used), 0);
  EXPECT_EQ(Must(model.Switch(next)).version(), next);
  EXPECT_EQ(Must(model.GetStatus()).next, std::nullopt);

  ASSERT_OK(writer_store_->RollbackModel("m"));
  EXPECT_EQ(Check(SwitchToNext(model), used), 0);

  // Hot keys are saved by role, and so outlive a version.
  ASSERT_OK(second.cache().SaveHotKeys(dir_ / "hot"));
  const ServedModel restarted = Must(Follow().Current());
  EXPECT_EQ(Must(restarted.cache().Preload(dir_ / "hot")), 600);
}

TEST_P(ModelCacheTest, WarmingTakesTheHottestKeysFirst) {
  Publish(1);
  const ModelCache model = Follow("m", 256 * kKiB);
  const std::vector<Key> hottest = KeyRange(500, 50);
  Check(Must(model.Current()), KeyRange(0, 1000));
  for (int round = 0; round < 16; ++round) Check(Must(model.Current()), hottest);
  ASSERT_OK(writer_store_->CreateTable("wide", {.dim = 100}));  // Some 250 rows fit.
  ASSERT_OK(writer_store_->PublishModel("m", {{"items", "wide"}, {"new", "wide"}}));
  const ServedModel served = SwitchToNext(model);
  std::vector<float> rows(hottest.size() * 100);
  ASSERT_OK(served.cache().Lookup("new", hottest, rows));
  EXPECT_LE(served.cache().stats().misses, 5);
  EXPECT_TRUE(
      Fails(served.cache().Lookup("wide", hottest, rows), absl::StatusCode::kNotFound, "wide"));
}

TEST_P(ModelCacheTest, AThirdVersionWaitsUntilTheFirstIsLetGo) {
  Publish(1);
  const ModelCache model = Follow();
  std::optional<Cache> held = Must(model.Current()).cache();
  Publish(2);
  EXPECT_EQ(held->stats().size_bytes + SwitchToNext(model).cache().stats().size_bytes, 2 * kMiB);
  Publish(3);
  AwaitTrue("the problem", [&] {
    return Must(model.GetStatus()).problem.find("still holds version 1") != std::string::npos;
  });
  EXPECT_TRUE(
      Fails(model.AwaitNext({Seconds(0.05)}), absl::StatusCode::kDeadlineExceeded, "holds"));
  held.reset();
  Check(SwitchToNext(model), KeyRange(0, 10));
}

TEST_P(ModelCacheTest, AVersionThatWasTakenBackCannotBeSwitchedTo) {
  Publish(1);
  const ModelCache model = Follow();
  Publish(2);
  const ModelVersion bad = Must(model.AwaitNext());
  ASSERT_OK(writer_store_->RollbackModel("m"));
  AwaitTrue("the rollback", [&] { return Must(model.GetStatus()).live == 1; });
  EXPECT_TRUE(Fails(model.Switch(bad), absl::StatusCode::kAborted, "is 1, and not 2"));
  EXPECT_EQ(Must(model.GetStatus()).next, std::nullopt);
}

TEST_P(ModelCacheTest, ItRidesOutARestartAndTheEndOfItsModel) {
  EXPECT_TRUE(Fails(reader_store_->CreateModelCache("m"), absl::StatusCode::kNotFound, "no model"));
  Publish(1);
  EXPECT_TRUE(Fails(reader_store_->CreateModelCache("m", {{.size_bytes = 64 * kKiB}}),
                    absl::StatusCode::kInvalidArgument, "two versions"));
  const ModelCache model = Follow();
  Crash();
  Start();
  Publish(2);
  Check(SwitchToNext(model), KeyRange(0, 10));

  ASSERT_OK(writer_store_->DropModel("m"));
  AwaitTrue("the problem",
            [&] { return Must(model.GetStatus()).problem == "there is no model \"m\""; });
  Check(Must(model.Current()), KeyRange(0, 20));
  // Numbers start again, and the spare has this one.
  ASSERT_OK(writer_store_->PublishModel("m", {{"users", "m2.users"}}));
  EXPECT_EQ(SwitchToNext(model).tables().at("users").name, "m2.users");
  ASSERT_OK(reader_store_->Close());
  EXPECT_TRUE(Fails(model.AwaitNext(), absl::StatusCode::kFailedPrecondition, "closed"));
}

}  // namespace
}  // namespace hotrow::test
