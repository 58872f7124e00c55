// The GPU benchmarks' logic, tiny, on the emulator. They throw on a wrong row. Their figures mean
// nothing here, and are not shown.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "bench/gpu/harness.h"

namespace hotrow::bench {
namespace {

TEST(GpuBenchTest, EveryCaseRunsAndGetsTheRightRows) {
  constexpr Scale kTiny = {.rows = 2000, .large_batch = 1024, .small_batch = 33, .repeats = 1};
  EXPECT_EQ(MeasureHits(kTiny).size(), 12);
  EXPECT_EQ(MeasureReadThrough(kTiny).size(), 2);
}

TEST(GpuBenchTest, TrainingGetsTheRightRowsAndMissesOnlyBehindACache) {
  constexpr TrainingScale kTiny = {.table_rows = 100, .keys_per_table = 21, .batches = 12};
  EXPECT_THAT(MeasureResidentTraining(kTiny).measured, ::testing::HasSubstr(" 0 missed"));
  EXPECT_THAT(MeasureCachedTraining(kTiny).measured,
              ::testing::Not(::testing::HasSubstr(" 0 missed")));
}

TEST(GpuBenchTest, AWrongRowIsNoticed) {
  const std::vector<Key> keys = {1, 2};
  std::vector<float> rows(16);
  MakeRows(keys, 8, rows);
  CheckRows(keys, 8, rows);
  rows.back() += 1;
  EXPECT_ANY_THROW(CheckRows(keys, 8, rows));
}

}  // namespace
}  // namespace hotrow::bench
