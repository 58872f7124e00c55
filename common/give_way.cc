#include "common/give_way.h"

#include <sched.h>

#include <atomic>

#include "common/deadline.h"

namespace hotrow {
namespace {

// The cores are the whole process's, and so is this.
std::atomic<Deadline::Clock::time_point> lookups_expected_until{};

}  // namespace

void NoteLookup() {
  const Deadline::Clock::time_point now = Deadline::Clock::now();
  if (lookups_expected_until.load(std::memory_order_relaxed) < now + std::chrono::seconds(1)) {
    lookups_expected_until.store(now + std::chrono::seconds(2), std::memory_order_relaxed);
  }
}

void GiveWay() {
  using Clock = Deadline::Clock;
  constexpr auto kLongestLookup = std::chrono::microseconds(500);
  thread_local Clock::time_point not_before;
  const Clock::time_point began = Clock::now();
  if (began < not_before || began > lookups_expected_until.load(std::memory_order_relaxed)) return;
  sched_yield();
  const Clock::duration lost = Clock::now() - began;
  if (lost > kLongestLookup) not_before = began + 32 * lost;
}

}  // namespace hotrow
