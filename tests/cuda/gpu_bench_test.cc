// The GPU benchmarks' logic, tiny, on the emulator. They throw on a wrong row. Their figures mean
// nothing here, and are not shown.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "bench/gpu/harness.h"
#include "bench/gpu/shapes.h"

namespace hotrow::bench {
namespace {

TEST(GpuBenchTest, EveryCaseRunsAndGetsTheRightRows) {
  constexpr Scale kTiny = {.rows = 2000, .large_batch = 1024, .small_batch = 33, .repeats = 1};
  EXPECT_EQ(MeasureHits(kTiny).size(), 12);
  EXPECT_EQ(MeasureReadThrough(kTiny).size(), 2);
}

TEST(GpuBenchTest, EveryShapeOfLookupHitsAndGetsTheBitsOfTheCpu) {
  const std::vector<Figure> figures =
      MeasureShapes({.rows = 400, .large_batch = 1024, .small_batch = 33, .repeats = 1});
  EXPECT_EQ(figures.size(), 17);
  for (const Figure& figure : figures) EXPECT_THAT(figure.note, ::testing::HasSubstr("; 0 of"));
}

TEST(GpuBenchTest, TheLimitsAndTheServingWorkloadsGiveTheirFigures) {
  const auto names = [](const std::vector<Figure>& figures) {
    std::string all;
    for (const Figure& figure : figures) all += figure.value > 0 ? figure.name + " " : "";
    return all;
  };
  constexpr ServingScale kTiny = {3, 50, 16, 500, 200, 1000, 3};
  EXPECT_EQ(names(MeasureLimits(4096, 1)),
            "device_copy_gb_s to_device_gb_s to_host_gb_s both_ways_gb_s launch_us "
            "launch_and_wait_us event_wait_us ");
  EXPECT_EQ(names(MeasureRequest(kTiny)), "request_us request_lengths_us request_gather_us ");
  EXPECT_EQ(names(MeasureLookup(kTiny)), "lookup_gkeys_s lookup_gather_gkeys_s ");
}

TEST(GpuBenchTest, TrainingGetsTheRightRowsAndMissesOnlyBehindACache) {
  constexpr TrainingScale kTiny = {.table_rows = 100, .keys_per_table = 21, .batches = 12};
  EXPECT_THAT(MeasureResidentTraining(kTiny).note, ::testing::HasSubstr(" 0 missed"));
  EXPECT_THAT(MeasureCachedTraining(kTiny).note, ::testing::Not(::testing::HasSubstr(" 0 missed")));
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
