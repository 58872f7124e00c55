#ifndef HOTROW_TESTS_SUPPORT_EVENTUALLY_H_
#define HOTROW_TESTS_SUPPORT_EVENTUALLY_H_

#include <algorithm>
#include <chrono>
#include <functional>
#include <stdexcept>
#include <string>
#include <thread>

#include "common/deadline.h"

namespace hotrow::test {

// Asks, less and less often, until the condition holds. Returns false if it has not after a minute,
// which is longer than anything takes on a busy machine.
[[nodiscard]] inline bool Eventually(const std::function<bool()>& condition) {
  using Clock = Deadline::Clock;
  const Clock::time_point start = Clock::now();
  while (!condition()) {
    const Clock::duration waited = Clock::now() - start;
    if (waited > std::chrono::minutes(1)) return false;
    std::this_thread::sleep_for(std::clamp<Clock::duration>(
        waited / 16, std::chrono::milliseconds(2), std::chrono::milliseconds(40)));
  }
  return true;
}

// The same, but it throws rather than return false.
inline void AwaitTrue(const std::string& what, const std::function<bool()>& condition) {
  if (!Eventually(condition)) throw std::runtime_error("waited in vain for " + what);
}

}  // namespace hotrow::test

#endif  // HOTROW_TESTS_SUPPORT_EVENTUALLY_H_
