#include "common/deadline.h"

#include <utility>

#include "hotrow/interrupt.h"

namespace hotrow {
namespace {

thread_local InterruptScope* innermost_scope = nullptr;

}  // namespace

InterruptScope::InterruptScope(std::function<bool()> should_stop)
    : should_stop_(std::move(should_stop)),
      outer_(std::exchange(innermost_scope, should_stop_ ? this : nullptr)),
      next_question_(Deadline::Clock::now() + Deadline::kInterruptInterval) {}

InterruptScope::~InterruptScope() { innermost_scope = outer_; }

bool Deadline::CanBeInterrupted() { return innermost_scope != nullptr; }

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

}  // namespace hotrow
