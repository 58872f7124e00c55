#include "common/give_way.h"

#include <sched.h>

#include "common/deadline.h"

namespace hotrow {

void GiveWay() {
  using Clock = Deadline::Clock;
  constexpr auto kLongestLookup = std::chrono::microseconds(500);
  thread_local Clock::time_point not_before;
  const Clock::time_point began = Clock::now();
  if (began < not_before) return;
  sched_yield();
  const Clock::duration lost = Clock::now() - began;
  if (lost > kLongestLookup) not_before = began + 32 * lost;
}

}  // namespace hotrow
