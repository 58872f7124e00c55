#ifndef HOTROW_COMMON_DEADLINE_H_
#define HOTROW_COMMON_DEADLINE_H_

#include <algorithm>
#include <atomic>
#include <chrono>

namespace hotrow {

// The clock of deadlines, timers and leases. It is the system's steady clock, unless a test keeps
// the time, in a file that all of its processes map. A test's time never runs faster than the real
// one. Thread-safe.
class MonotonicClock {
 public:
  using rep = std::chrono::steady_clock::rep;
  using duration = std::chrono::steady_clock::duration;
  using time_point = std::chrono::steady_clock::time_point;
  using TestTime = std::atomic<rep>;

  // A process that starts with this variable follows the file that it names.
  static constexpr char kTestVariable[] = "HOTROW_TEST_CLOCK";

  static time_point now() {
    TestTime* const time = source_.test_time.load(std::memory_order_acquire);
    if (time == nullptr) [[likely]] {
      return std::chrono::steady_clock::now();
    }
    // As on the real clock, a later reading is a later time.
    return time_point(duration(time->fetch_add(1, std::memory_order_relaxed)));
  }

  static bool is_set_by_test() { return source_.test_time != nullptr; }
  // Exits unless the file is a memfd of one TestTime that cannot shrink. It stays mapped for good.
  static TestTime& FollowTest(const char* path);
  static void LeaveTest() { source_.test_time = nullptr; }

 private:
  // Every call reads it, so it shares its cache line with nothing that is written.
  struct alignas(64) Source {
    std::atomic<TestTime*> test_time;
  };
  static inline Source source_;
};

// The moment at which a call gives up, on the monotonic clock. On a thread whose InterruptScope has
// said stop, all have expired: so wait until next_check(), and then ask expired().
class Deadline {
 public:
  using Clock = MonotonicClock;
  static constexpr std::chrono::milliseconds kInterruptInterval{50};

  // Whether a wait must keep asking expired(), since the real time does not tell: this thread has
  // an InterruptScope, or a test keeps the time.
  static bool CanBeInterrupted();

  static Deadline After(Clock::duration timeout) {
    // The cap keeps an "infinite" time-out from overflowing the clock.
    constexpr Clock::duration kYear = std::chrono::hours(24 * 365);
    return Deadline(Clock::now() + std::min(timeout, kYear));
  }

  Clock::time_point when() const { return when_; }
  bool expired() const;
  Deadline next_check() const;
  // The same on the system's clock, for the standard library's waits.
  std::chrono::steady_clock::time_point next_wake() const;
  Clock::duration remaining() const { return std::max(when_ - Clock::now(), Clock::duration(0)); }

  // Rounded up, and capped to what poll() and a 32-bit field take.
  int remaining_ms() const {
    const auto ms = std::chrono::ceil<std::chrono::milliseconds>(remaining()).count();
    return static_cast<int>(std::min<decltype(ms)>(ms, 0x7fffffff));
  }

  // Returns when the time has come. No interrupt cuts it short.
  void Sleep() const;

  // Waits for a std::future or shared_future. Returns false if the deadline comes first.
  template <typename Future>
  bool Await(const Future& future) const {
    using Status = decltype(future.wait_until(when_));
    while (future.wait_until(next_wake()) != Status::ready) {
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
