#include <cmath>
#include <thread>

#include "tests/client/test_store.h"

namespace hotrow::test {
namespace {

class Ttl : public OnEitherStore {};
HOTROW_ON_EITHER_STORE(Ttl);

TEST_P(Ttl, IsSetChangedAndRemovedAndOutlivesARestart) {
  ASSERT_OK(store_.CreateTable("t", {.dim = 2, .optimizer = Optimizer::kSgd, .ttl = 3600}));
  EXPECT_EQ(Must(store_.AlterTable("t", {.lr = 0.5})).spec.ttl, 3600);
  EXPECT_EQ(Must(store_.AlterTable("t", {.ttl = 90.5})).spec.lr, 0.5);
  for (const double bad : {-1.0, 1e9, double{NAN}}) {
    constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
    EXPECT_TRUE(Fails(store_.AlterTable("t", {.ttl = bad}), kInvalid, "ttl is"));
    EXPECT_TRUE(Fails(store_.CreateTable("u", {.dim = 2, .ttl = bad}), kInvalid, "ttl is"));
  }
  Reopen();
  EXPECT_TRUE(Fails(store_.CreateTable("t", {.dim = 2, .optimizer = Optimizer::kSgd, .lr = 0.5}),
                    absl::StatusCode::kAlreadyExists, "ttl 90.5, not 0"));
  EXPECT_EQ(Must(store_.AlterTable("t", {.ttl = 0})).spec.ttl, 0);
}

TEST_P(Ttl, ACacheThatHoldsAnExpiredRowGetsTheInitialOneThroughTheFeed) {
  const Table table = Must(store_.CreateTable("t", {.dim = 2, .ttl = 3600}));
  const Keys keys = Sequence(0, 20);
  const Floats initial = Must(table.Lookup(keys));
  ASSERT_OK(table.Assign(keys, Floats(initial.size(), 7)));
  // So long that no row leaves the cache by its age.
  const Cache cache = Must(table.CreateCache(
      {.size_bytes = 4 * kMiB, .device = "cpu", .max_staleness = std::chrono::hours(1)}));
  Floats rows(initial.size());
  const auto look_up_until = [&](const std::function<bool()>& done) {
    for (int i = 0; i < 3000 && cache.Lookup(keys, rows).ok() && !done(); ++i) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    return done();
  };
  ASSERT_TRUE(look_up_until([&] { return cache.stats().hits >= 2 * keys.size(); }));
  EXPECT_THAT(rows, ::testing::Each(7));

  ASSERT_OK(store_.AlterTable("t", {.ttl = 0.1}));
  EXPECT_TRUE(look_up_until([&] { return rows == initial; }));
  EXPECT_EQ(Must(table.Count()), 0U);
}

}  // namespace
}  // namespace hotrow::test
