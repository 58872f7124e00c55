#include "client/cache/passes.h"

#include <algorithm>
#include <random>

#include "client/cache/bags.h"
#include "tests/support/status_matchers.h"

namespace hotrow::test {
namespace {

using internal::PartNeeds;
using internal::Scratch;
using internal::Slice;

TEST(Passes, EveryKeyReachesItsBagOnceWithinTheRoom) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 3000; ++round) {
    const Scratch room = {1 + random() % 9, 2 + random() % 5, 4 + random() % 4 * 4,
                          4 + random() % 4 * 4};
    std::vector<std::vector<int64_t>> offsets(4);
    std::vector<PartNeeds> parts;
    for (std::vector<int64_t>& starts : offsets) {
      const size_t keys = random() % 14;
      for (size_t bags = random() % 3 == 0 ? 0 : random() % 9; starts.size() < bags;) {
        starts.push_back(starts.empty() ? 0 : random() % (keys + 1));
      }
      std::ranges::sort(starts);
      const bool readable = !starts.empty() && random() % 3 != 0;
      parts.push_back({keys, starts.size(), readable ? starts : OffsetArray(), random() % 4,
                       readable || starts.empty() ? random() % 4 : 0});
    }

    // How many keys each bag has added up, or -1 while it is unwritten.
    std::vector<std::vector<int64_t>> sums;
    std::vector<size_t> next_key(parts.size());
    sums.reserve(parts.size());
    for (const PartNeeds& part : parts) sums.emplace_back(part.bags, -1);
    const auto end_of = [&](size_t part, size_t bag) -> int64_t {
      return bag + 1 < parts[part].bags ? offsets[part][bag + 1] : parts[part].keys;
    };
    internal::PerPart<Slice> slices;
    for (internal::Passes passes(parts, room); !passes.done();) {
      const Scratch used = passes.Next(slices);
      ASSERT_TRUE(used.keys <= room.keys && used.offsets <= room.offsets &&
                  used.gathered_words <= room.gathered_words &&
                  used.staged_words <= room.staged_words);
      for (const Slice& slice : slices) {
        ASSERT_EQ(slice.first_key, next_key[slice.part]);
        next_key[slice.part] += slice.keys;
        for (size_t bag = slice.first_bag; bag < slice.first_bag + slice.bags; ++bag) {
          const internal::BagWork work(offsets[slice.part][bag], end_of(slice.part, bag),
                                       slice.first_key, slice.first_key + slice.keys);
          // A staged bag is copied out whether it was written or not.
          ASSERT_TRUE(work.writes || parts[slice.part].offsets.empty());
          int64_t& sum = sums[slice.part][bag];
          if (work.writes) sum = (work.resumes ? sum : 0) + work.to - work.from;
        }
      }
    }
    for (size_t part = 0; part < parts.size(); ++part) {
      ASSERT_EQ(next_key[part], parts[part].keys);
      for (size_t bag = 0; bag < parts[part].bags; ++bag)
        ASSERT_EQ(sums[part][bag], end_of(part, bag) - offsets[part][bag]) << round;
    }
  }
}

TEST(Passes, MissesAreFetchedInAsFewPiecesAsFit) {
  const internal::SliceMisses misses[] = {{3, 1}, {0, 9}, {5, 3}, {1, 2}};
  std::vector<std::vector<size_t>> seen;
  size_t fetch = 0;
  ASSERT_OK(internal::ForEachFetch(misses, 12, [&](std::span<const internal::MissRun> runs) {
    for (const auto& run : runs)
      seen.push_back({fetch, run.slice, run.first, run.count, run.key_at, run.word_at});
    ++fetch;
    return absl::OkStatus();
  }));
  const decltype(seen) expected = {
      {0, 0, 0, 3, 0, 0}, {0, 2, 0, 2, 3, 4}, {1, 2, 2, 3, 0, 0}, {2, 3, 0, 1, 0, 0}};
  EXPECT_EQ(seen, expected);
}

}  // namespace
}  // namespace hotrow::test
