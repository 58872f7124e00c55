#ifndef HOTROW_TESTS_SUPPORT_STALL_FREE_CLOCK_H_
#define HOTROW_TESTS_SUPPORT_STALL_FREE_CLOCK_H_

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "common/deadline.h"
#include "common/unique_fd.h"
#include "tests/support/process_activity.h"

namespace hotrow::test {

// Keeps the time that the process `test` and its children would take on an idle machine. Time
// passes while all of their threads sleep, and as they use the CPU. It does not pass while one
// waits for a core or a disk, or while `test` is stopped. A child that is stopped counts as asleep.
//
// This process follows that time, and so does any that has path() in Clock::kTestVariable. There
// can be only one at a time.
class Timekeeper {
 public:
  explicit Timekeeper(pid_t test) {
    const Clock::rep start = Clock::now().time_since_epoch().count();
    if (Clock::is_set_by_test() || write(file_.get(), &start, sizeof start) != sizeof start ||
        fcntl(file_.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) {
      throw std::runtime_error("cannot start a test's clock, or there is one already");
    }
    setenv(Clock::kTestVariable, path().c_str(), 1);
    ticker_ = std::jthread(KeepTime, test, std::ref(Clock::FollowTest(path().c_str())));
  }

  ~Timekeeper() {
    Clock::LeaveTest();
    unsetenv(Clock::kTestVariable);
  }

  Timekeeper(const Timekeeper&) = delete;
  Timekeeper& operator=(const Timekeeper&) = delete;

  std::string path() const {
    return "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(file_.get());
  }

 private:
  using Clock = Deadline::Clock;
  using CpuTimes = std::map<pid_t, Clock::duration>;

  static constexpr Clock::duration kTick = std::chrono::milliseconds(2);
  // A look at a cluster's threads takes a millisecond, so it is taken only once in this many ticks.
  static constexpr int kTicksPerLook = 16;

  // Without what the calling thread has used.
  static CpuTimes CpuTimesOf(const std::vector<pid_t>& pids) {
    CpuTimes times;
    for (const pid_t pid : pids) {
      if (const auto time = CpuTimeOfProcess(pid)) times[pid] = *time;
    }
    times[getpid()] -= ReadCpuClock(CLOCK_THREAD_CPUTIME_ID).value_or(Clock::duration());
    return times;
  }

  static void KeepTime(const std::stop_token& stop, pid_t test, Clock::TestTime& time) {
    CpuTimes before;
    bool busy = true;
    auto last = std::chrono::steady_clock::now();
    for (uint64_t tick = 0; !stop.stop_requested(); ++tick) {
      std::this_thread::sleep_for(kTick);
      std::vector<pid_t> pids = test == getpid() ? StartedProcesses::All() : ChildrenOf(test);
      pids.push_back(test);
      if (tick % kTicksPerLook == 0) {
        busy = IsStopped(test) || std::ranges::any_of(pids, HasWorkInHand);
      }

      CpuTimes after = CpuTimesOf(pids);
      Clock::duration used{};
      for (const auto& [pid, total] : after) {
        if (before.contains(pid)) used += std::max(total - before[pid], Clock::duration());
      }
      before = std::move(after);

      // A tick that comes late was held up by a stall itself.
      const auto now = std::chrono::steady_clock::now();
      const Clock::duration passed = std::min(now - std::exchange(last, now), 2 * kTick);
      time += (busy ? std::min(passed, used) : passed).count();
    }
  }

  const UniqueFd file_{memfd_create("clock", MFD_CLOEXEC | MFD_ALLOW_SEALING)};
  std::jthread ticker_;
};

// While one of these lives, deadlines, timers and leases go by a Timekeeper, in this process and in
// each Process that is started meanwhile. Those that live at once share it.
//
// Make it on the test's thread, before the servers and stores, so that it outlives them.
class StallFreeClock {
 public:
  StallFreeClock() : keeper_(shared_.lock()) {
    if (keeper_ == nullptr) shared_ = keeper_ = std::make_shared<Timekeeper>(getpid());
  }

 private:
  static inline std::weak_ptr<Timekeeper> shared_;
  std::shared_ptr<Timekeeper> keeper_;
};

}  // namespace hotrow::test

#endif  // HOTROW_TESTS_SUPPORT_STALL_FREE_CLOCK_H_
