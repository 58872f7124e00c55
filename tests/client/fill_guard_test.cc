#include "client/cache/fill_guard.h"

#include "tests/client/test_store.h"

namespace hotrow::test {
namespace {

using internal::FillGuard;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

std::vector<size_t> Refused(FillGuard& guard, uint64_t fill, FillGuard::Start start,
                            const Keys& keys, Floats rows, uint8_t found = 1) {
  std::vector<uint8_t> flags(keys.size(), found);
  return guard.NoteFill(fill, start, {0, keys, rows, flags});
}

TEST(Fills, TheSameRowFoundAndNotFoundIsADisagreement) {
  FillGuard guard(kMiB);
  EXPECT_THAT(Refused(guard, 1, {0, 0}, {7}, {0}, 0), IsEmpty());
  EXPECT_THAT(Refused(guard, 2, {0, 0}, {7}, {0}, 1), ElementsAre(0));
}

TEST(Fills, OneAfterAnotherAreKept) {
  FillGuard guard(kKiB);
  const Keys keys = Sequence(0, 1000);  // Far more than it has cells.
  EXPECT_THAT(Refused(guard, 1, {0, 0}, keys, Floats(1000, 1)), IsEmpty());
  guard.NoteWrite(1, 0, keys);
  EXPECT_THAT(Refused(guard, 2, {1, 1}, keys, Floats(1000, 2)), IsEmpty());
}

TEST(Fills, OneThatAWriteOvertookIsRefused) {
  FillGuard guard(kMiB);
  guard.NoteWrite(1, 0, Keys{8});
  guard.NoteWrite(2, 1, Keys{7});
  EXPECT_THAT(Refused(guard, 1, {0, 0}, Keys{7, 8}, Floats{1, 1}), ElementsAre(1));
}

TEST(Fills, ThoseThatOverlapAreKeptOnlyWhereTheyAgree) {
  FillGuard guard(kMiB);
  EXPECT_THAT(Refused(guard, 1, {0, 0}, Keys{7, 8}, Floats{1, 1}), IsEmpty());
  EXPECT_THAT(Refused(guard, 2, {0, 0}, Keys{7, 8}, Floats{1, 2}), ElementsAre(1));
  // It agrees with the second, but the first may have been the newer.
  EXPECT_THAT(Refused(guard, 3, {0, 0}, Keys{8}, Floats{2}), ElementsAre(0));
  EXPECT_THAT(Refused(guard, 4, {1, 0}, Keys{8}, Floats{2}), IsEmpty());
}

}  // namespace
}  // namespace hotrow::test
