#ifndef HOTROW_SERVER_SERVICE_MEMORY_GATE_H_
#define HOTROW_SERVER_SERVICE_MEMORY_GATE_H_

#include <algorithm>
#include <list>
#include <optional>
#include <utility>

#include "common/mutex.h"

namespace hotrow::service {

// Keeps the memory of requests in flight within a bound, by making requests wait their turn.
// Thread-safe.
class MemoryGate {
 public:
  // Holds some of the bytes until it is destroyed.
  class Pass {
   public:
    Pass(Pass&& other) noexcept : gate_(other.gate_), bytes_(std::exchange(other.bytes_, 0)) {}
    Pass& operator=(Pass&&) = delete;
    ~Pass() { gate_.Leave(bytes_); }

   private:
    friend class MemoryGate;
    Pass(MemoryGate& gate, size_t bytes) : gate_(gate), bytes_(bytes) {}

    MemoryGate& gate_;
    size_t bytes_;
  };

  explicit MemoryGate(size_t bytes) : capacity_(bytes), free_(bytes) {}

  // Nothing if the deadline passes first.
  std::optional<Pass> Enter(size_t bytes, Deadline deadline) {
    // The limit on connections bounds these well enough, and they must not queue behind bulk work.
    constexpr size_t kUncountedBytes = 16384;
    if (bytes <= kUncountedBytes) return Pass(*this, 0);
    bytes = std::min(bytes, capacity_);
    const MutexLock lock(mutex_);
    const auto place = queue_.emplace(queue_.end());
    bool in_time = true;
    while (in_time && (place != queue_.begin() || free_ < bytes)) {
      in_time = place->WaitUntil(mutex_, deadline);
    }
    queue_.erase(place);
    if (!queue_.empty()) queue_.front().NotifyOne();
    if (!in_time) return std::nullopt;
    free_ -= bytes;
    return Pass(*this, bytes);
  }

  bool IsCrowded() {
    const MutexLock lock(mutex_);
    return !queue_.empty();
  }

 private:
  void Leave(size_t bytes) {
    if (bytes == 0) return;
    const MutexLock lock(mutex_);
    free_ += bytes;
    if (!queue_.empty()) queue_.front().NotifyOne();
  }

  const size_t capacity_;
  Mutex mutex_;
  size_t free_ ABSL_GUARDED_BY(mutex_);
  std::list<CondVar> queue_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hotrow::service

#endif  // HOTROW_SERVER_SERVICE_MEMORY_GATE_H_
