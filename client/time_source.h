#ifndef HOTROW_CLIENT_TIME_SOURCE_H_
#define HOTROW_CLIENT_TIME_SOURCE_H_

#include <thread>

#include "common/deadline.h"

namespace hotrow::internal {

// The clock by which cached rows age: the system's steady one, unless a test overrides it. The
// deadlines of calls do not go by it. Thread-safe.
class TimeSource {
 public:
  virtual ~TimeSource() = default;

  virtual Deadline::Clock::time_point Now() const { return std::chrono::steady_clock::now(); }
  // Returns when Now() has moved on by at least `time`.
  virtual void SleepFor(Deadline::Clock::duration time) { std::this_thread::sleep_for(time); }
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TIME_SOURCE_H_
