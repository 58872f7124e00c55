#include "common/give_way.h"

#include <sched.h>

#include <algorithm>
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

bool ExpectsLookups() {
  return Deadline::Clock::now() <= lookups_expected_until.load(std::memory_order_relaxed);
}

void GiveWay() {
  using Clock = Deadline::Clock;
  constexpr auto kLongestLookup = std::chrono::milliseconds(1);
  // Longer waits may cost a 32nd of the thread's time, and this much at once. Without the latter,
  // any stray interruption would leave the next several writes to hold lookups up.
  constexpr int kShare = 32;
  constexpr auto kAllowance = std::chrono::milliseconds(10);
  thread_local Clock::time_point paid_off;
  const Clock::time_point began = Clock::now();
  if (paid_off > began + kShare * kAllowance || !ExpectsLookups()) return;
  sched_yield();
  const Clock::duration lost = Clock::now() - began;
  if (lost > kLongestLookup) paid_off = std::max(paid_off, began) + kShare * lost;
}

}  // namespace hotrow
