#ifndef HOTROW_COMMON_STOP_SIGNAL_H_
#define HOTROW_COMMON_STOP_SIGNAL_H_

#include "common/mutex.h"

namespace hotrow {

// Tells a thread that works at intervals to stop, and cuts its pause short. Thread-safe.
class StopSignal {
 public:
  void Raise() {
    const MutexLock lock(mutex_);
    raised_ = true;
    changed_.NotifyAll();
  }

  // Waits for `duration`. Returns false, at once, if the signal is raised before or meanwhile.
  bool Pause(Deadline::Clock::duration duration) {
    const Deadline until = Deadline::After(duration);
    const MutexLock lock(mutex_);
    while (!raised_ && !until.expired()) changed_.WaitUntil(mutex_, until);
    return !raised_;
  }

 private:
  Mutex mutex_;
  CondVar changed_;
  bool raised_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace hotrow

#endif  // HOTROW_COMMON_STOP_SIGNAL_H_
