#include "client/cache/fill_guard.h"

#include "client/cache/owned_batch.h"
#include "tests/client/test_store.h"

namespace hotrow::test {
namespace {

using internal::FillGuard;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

std::vector<size_t> Contested(FillGuard& guard, uint64_t fill, uint64_t since, const Keys& keys,
                              Floats rows, uint8_t found = 1) {
  std::vector<uint8_t> flags(keys.size(), found);
  const std::vector<uint8_t> contested = guard.NoteFill(fill, since, {0, keys, rows, flags});
  return internal::PositionsWhere(keys.size(), [&](size_t i) { return contested[i] != 0; });
}

TEST(Fills, TheSameRowFoundAndNotFoundIsADisagreement) {
  FillGuard guard(kMiB);
  EXPECT_THAT(Contested(guard, 1, 0, {7}, {0}, 0), IsEmpty());
  EXPECT_THAT(Contested(guard, 2, 0, {7}, {0}, 1), ElementsAre(0));
}

TEST(Fills, OneAfterAnotherAreKept) {
  FillGuard guard(kKiB);
  const Keys keys = Sequence(0, 1000);  // Far more than it has cells.
  EXPECT_THAT(Contested(guard, 1, 0, keys, Floats(1000, 1)), IsEmpty());
  EXPECT_THAT(Contested(guard, 2, 1, keys, Floats(1000, 2)), IsEmpty());
}

TEST(Fills, AWriteIsRememberedForItsTableAndKey) {
  FillGuard guard(kMiB);
  guard.NoteWrite(1, 0, Keys{8});
  guard.NoteWrite(2, 1, Keys{7});
  EXPECT_EQ(guard.LastWrite(0, 7), 0);
  EXPECT_EQ(guard.LastWrite(0, 8), 1);
}

TEST(Fills, ThoseThatOverlapAreKeptOnlyWhereTheyAgree) {
  FillGuard guard(kMiB);
  EXPECT_THAT(Contested(guard, 1, 0, Keys{7, 8}, Floats{1, 1}), IsEmpty());
  EXPECT_THAT(Contested(guard, 2, 0, Keys{7, 8}, Floats{1, 2}), ElementsAre(1));
  // It agrees with the second, but the first may have been the newer.
  EXPECT_THAT(Contested(guard, 3, 0, Keys{8}, Floats{2}), ElementsAre(0));
  EXPECT_THAT(Contested(guard, 4, 1, Keys{8}, Floats{2}), IsEmpty());
}

TEST(Fills, CollisionsNeverHideADisagreement) {
  for (Key key = 0; key < 100; ++key) {
    FillGuard guard(kKiB);
    Contested(guard, 2, 0, Sequence(0, 100), Floats(100, 1));
    Contested(guard, 3, 0, Sequence(100, key % 2 * 20 + 1), Floats(key % 2 * 20 + 1, 1));
    EXPECT_THAT(Contested(guard, 1, 0, {key}, {2}), ElementsAre(0));
  }
}

TEST(Fills, OfOtherKeysSeldomContestEachOther) {
  FillGuard guard(8 * kMiB);
  const size_t count = guard.comfortable_keys();
  Contested(guard, 1, 0, Sequence(0, count), Floats(count));
  EXPECT_LT(Contested(guard, 2, 0, Sequence(count, 5000), Floats(5000)).size(), 25);
}

}  // namespace
}  // namespace hotrow::test
