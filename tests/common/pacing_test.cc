#include <gtest/gtest.h>

#include <future>

#include "common/stop_signal.h"
#include "common/throttle.h"

namespace hotrow {
namespace {

TEST(StopSignal, EndsAPauseAndAllLaterOnes) {
  StopSignal stop;
  EXPECT_TRUE(stop.Pause(std::chrono::milliseconds(1)));
  auto paused = std::async(std::launch::async, [&] { return stop.Pause(std::chrono::hours(1)); });
  stop.Raise();
  EXPECT_FALSE(paused.get());
  EXPECT_FALSE(stop.Pause({}));
}

TEST(Throttle, AdmitsOneInEachQuietTime) {
  Throttle hourly(std::chrono::hours(1));
  EXPECT_TRUE(hourly.Admits());
  EXPECT_FALSE(hourly.Admits());
  Throttle always({});
  EXPECT_TRUE(always.Admits());
  EXPECT_TRUE(always.Admits());
}

}  // namespace
}  // namespace hotrow
