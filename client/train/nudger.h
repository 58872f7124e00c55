#ifndef HOTROW_CLIENT_TRAIN_NUDGER_H_
#define HOTROW_CLIENT_TRAIN_NUDGER_H_

#include <functional>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "common/mutex.h"
#include "common/stop_signal.h"

namespace hotrow::internal {

// Wakes a thread now and then from a library's wait that cannot be cut into slices, so that it can
// look for an interrupt. For one waiting thread at a time.
class Nudger {
 public:
  Nudger() = default;
  ~Nudger() {
    stop_.Raise();
    if (thread_.joinable()) thread_.join();
  }
  Nudger(const Nudger&) = delete;
  Nudger& operator=(const Nudger&) = delete;

  // If the calling thread can be interrupted, has `nudge` called for as long as the result lives.
  [[nodiscard]] auto While(std::function<void()> nudge) {
    if (Deadline::CanBeInterrupted()) {
      if (!thread_.joinable()) thread_ = std::thread([this] { Run(); });
      Set(std::move(nudge));
    }
    return absl::Cleanup([this] { Set(nullptr); });
  }

 private:
  void Set(std::function<void()> nudge) {
    const MutexLock lock(mutex_);
    nudge_ = std::move(nudge);
  }

  void Run() {
    while (stop_.Pause(Deadline::kInterruptInterval)) {
      const MutexLock lock(mutex_);
      if (nudge_) nudge_();
    }
  }

  StopSignal stop_;
  Mutex mutex_;
  std::function<void()> nudge_ ABSL_GUARDED_BY(mutex_);
  std::thread thread_;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_NUDGER_H_
