#ifndef HOTROW_INTERRUPT_H_
#define HOTROW_INTERRUPT_H_

#include <chrono>
#include <functional>

namespace hotrow {

// Lets an application end its calls early, as for Ctrl-C.
//
// While this lives, a call on its thread that takes long asks `should_stop`, on that thread, about
// every 50 ms. Once the answer is true, that call and later ones end as if their deadlines had
// passed. `should_stop` must not throw or call hotrow. Scopes nest, and only the innermost counts;
// one with an empty function never stops a call.
class InterruptScope {
 public:
  explicit InterruptScope(std::function<bool()> should_stop);
  ~InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;

  bool interrupted() const { return interrupted_; }

 private:
  friend class Deadline;

  std::function<bool()> should_stop_;
  InterruptScope* const outer_;
  std::chrono::steady_clock::time_point next_question_;
  bool interrupted_ = false;
};

}  // namespace hotrow

#endif  // HOTROW_INTERRUPT_H_
