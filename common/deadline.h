#ifndef HOTROW_COMMON_DEADLINE_H_
#define HOTROW_COMMON_DEADLINE_H_

#include <algorithm>
#include <chrono>

namespace hotrow {

// The moment at which a call gives up, on the monotonic clock. On a thread whose InterruptScope has
// said stop, all have expired: so wait until next_check(), and then ask expired().
class Deadline {
 public:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kInterruptInterval{50};

  static bool CanBeInterrupted();  // Whether this thread has an InterruptScope.

  static Deadline After(Clock::duration timeout) {
    // The cap keeps an "infinite" time-out from overflowing the clock.
    constexpr Clock::duration kYear = std::chrono::hours(24 * 365);
    return Deadline(Clock::now() + std::min(timeout, kYear));
  }

  Clock::time_point when() const { return when_; }
  bool expired() const;
  Deadline next_check() const;
  Clock::duration remaining() const { return std::max(when_ - Clock::now(), Clock::duration(0)); }

  // Rounded up, and capped to what poll() and a 32-bit field take.
  int remaining_ms() const {
    const auto ms = std::chrono::ceil<std::chrono::milliseconds>(remaining()).count();
    return static_cast<int>(std::min<decltype(ms)>(ms, 0x7fffffff));
  }

  // Waits for a std::future or shared_future. Returns false if the deadline comes first.
  template <typename Future>
  bool Await(const Future& future) const {
    using Status = decltype(future.wait_until(when_));
    while (future.wait_until(next_check().when_) != Status::ready) {
      if (expired()) return false;
    }
    return true;
  }

 private:
  explicit Deadline(Clock::time_point when) : when_(when) {}

  Clock::time_point when_;
};

}  // namespace hotrow

#endif  // HOTROW_COMMON_DEADLINE_H_
