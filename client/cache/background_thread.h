#ifndef HOTROW_CLIENT_CACHE_BACKGROUND_THREAD_H_
#define HOTROW_CLIENT_CACHE_BACKGROUND_THREAD_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <thread>
#include <utility>

namespace hotrow::internal {

// A thread that does work for others that must not wait. It starts when it is first woken.
// Thread-safe and lock-free.
class BackgroundThread {
 public:
  // `step` is called after each Wake, and again for as long as it returns true.
  explicit BackgroundThread(std::function<bool()> step) : step_(std::move(step)) {}

  // Waits for the step under way.
  ~BackgroundThread() {
    stopping_ = true;
    Wake();
    if (thread_.joinable()) thread_.join();
  }

  void Wake() {
    if (!stopping_ && !started_.exchange(true)) thread_ = std::thread([this] { Run(); });
    ++wake_ups_;
    wake_ups_.notify_one();
  }

 private:
  void Run() {
    for (uint32_t seen = wake_ups_; !stopping_; seen = wake_ups_) {
      if (!step_()) wake_ups_.wait(seen);
    }
  }

  const std::function<bool()> step_;
  std::atomic<bool> stopping_{false};
  std::atomic<uint32_t> wake_ups_{0};
  std::atomic<bool> started_{false};
  std::thread thread_;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CACHE_BACKGROUND_THREAD_H_
