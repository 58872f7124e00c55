#include "common/deadline.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <thread>
#include <utility>

#include "common/unique_fd.h"
#include "hotrow/interrupt.h"

namespace hotrow {
namespace {

thread_local InterruptScope* innermost_scope = nullptr;

[[maybe_unused]] const bool kFollowsParentsTest = [] {
  const char* const path = secure_getenv(MonotonicClock::kTestVariable);
  if (path != nullptr) MonotonicClock::FollowTest(path);
  return path != nullptr;
}();

}  // namespace

MonotonicClock::TestTime& MonotonicClock::FollowTest(const char* path) {
  const UniqueFd file(open(path, O_RDWR | O_CLOEXEC));
  // Only a memfd is sealed, so no file of a user's is ever written to.
  const int seals = fcntl(file.get(), F_GET_SEALS);
  void* const page =
      seals > 0 && (seals & F_SEAL_SHRINK) != 0 &&
              lseek(file.get(), 0, SEEK_END) == sizeof(TestTime)
          ? mmap(nullptr, sizeof(TestTime), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0)
          : MAP_FAILED;
  if (page == MAP_FAILED) {
    std::fprintf(stderr, "%s is for hotrow's own tests, and names no clock of one: unset it\n",
                 kTestVariable);
    std::_Exit(EXIT_FAILURE);
  }
  auto* const time = static_cast<TestTime*>(page);
  source_.test_time = time;
  return *time;
}

InterruptScope::InterruptScope(std::function<bool()> should_stop)
    : should_stop_(std::move(should_stop)),
      outer_(std::exchange(innermost_scope, should_stop_ ? this : nullptr)),
      next_question_(Deadline::Clock::now() + Deadline::kInterruptInterval) {}

InterruptScope::~InterruptScope() { innermost_scope = outer_; }

bool Deadline::CanBeInterrupted() { return innermost_scope != nullptr || Clock::is_set_by_test(); }

bool Deadline::expired() const {
  const Clock::time_point now = Clock::now();
  InterruptScope* const scope = innermost_scope;
  if (scope == nullptr) return now >= when_;
  if (!scope->interrupted_ && now >= scope->next_question_) {
    scope->next_question_ = now + kInterruptInterval;
    scope->interrupted_ = scope->should_stop_();
  }
  return scope->interrupted_ || now >= when_;
}

Deadline Deadline::next_check() const {
  const InterruptScope* const scope = innermost_scope;
  return scope == nullptr ? *this
                          : Deadline(std::min(when_, scope->interrupted_ ? Clock::time_point()
                                                                         : scope->next_question_));
}

std::chrono::steady_clock::time_point Deadline::next_wake() const {
  const Deadline next = next_check();
  if (!Clock::is_set_by_test()) return next.when_;
  return std::chrono::steady_clock::now() + std::chrono::milliseconds(next.remaining_ms());
}

void Deadline::Sleep() const {
  while (Clock::now() < when_) std::this_thread::sleep_for(remaining());
}

}  // namespace hotrow
