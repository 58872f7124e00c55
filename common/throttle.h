#ifndef HOTROW_COMMON_THROTTLE_H_
#define HOTROW_COMMON_THROTTLE_H_

#include "common/mutex.h"

namespace hotrow {

// Keeps a message that may recur without end from flooding the log. Thread-safe.
class Throttle {
 public:
  explicit Throttle(Deadline::Clock::duration quiet) : quiet_(quiet) {}

  // True the first time, and then again once `quiet` has passed since it last was.
  bool Admits() {
    const MutexLock lock(mutex_);
    if (!quiet_until_.expired()) return false;
    quiet_until_ = Deadline::After(quiet_);
    return true;
  }

 private:
  const Deadline::Clock::duration quiet_;
  Mutex mutex_;
  Deadline quiet_until_ ABSL_GUARDED_BY(mutex_) = Deadline::After({});
};

}  // namespace hotrow

#endif  // HOTROW_COMMON_THROTTLE_H_
