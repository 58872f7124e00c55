#ifndef HOTROW_CLIENT_REMOTE_RETRIES_H_
#define HOTROW_CLIENT_REMOTE_RETRIES_H_

#include <algorithm>
#include <chrono>

#include "common/deadline.h"
#include "common/key_hash.h"
#include "common/status.h"
#include "thrift/conversions.h"

namespace hotrow::internal {

// How long a server gets to show a sign of life, when others could be asked instead. It is short at
// first, and grows with the time spent in vain so that a slow network still works.
inline Deadline PatienceAfter(Deadline::Clock::duration in_vain, Deadline deadline) {
  constexpr Deadline::Clock::duration kLeast = std::chrono::milliseconds(250);
  return Deadline::After(std::min(std::max(kLeast, in_vain / 8), deadline.remaining()));
}

// Half to all of `pause`, so that clients that lost a server together do not come back together.
inline Deadline::Clock::duration Jittered(Deadline::Clock::duration pause) {
  const uint64_t noise = HashKey(Deadline::Clock::now().time_since_epoch().count());
  return pause / 2 + pause / 256 * static_cast<int>(noise % 128);
}

// Paces the attempts at one call. Not thread-safe.
class Retries {
 public:
  explicit Retries(Deadline deadline) : deadline_(deadline) {}

  Deadline patience() const { return PatienceAfter(Deadline::Clock::now() - start_, deadline_); }

  // Pauses after an attempt that ended with `failure`. Fails if no time is left for another.
  absl::Status Pause(const absl::Status& failure) {
    constexpr Deadline::Clock::duration kLongest = std::chrono::milliseconds(100);
    const Deadline::Clock::duration pause = Jittered(pause_);
    // An attempt that ran out of time would leave in doubt a write that has only been refused.
    const bool too_late = wire::IsOverloaded(failure) && deadline_.remaining() < pause + pause_;
    (too_late || deadline_.remaining() < pause ? deadline_ : Deadline::After(pause)).Sleep();
    pause_ = std::min(2 * pause_, kLongest);
    return Check(failure);
  }

  // Fails, with the words of `failure`, once the deadline has passed.
  absl::Status Check(const absl::Status& failure) const {
    if (!deadline_.expired()) return absl::OkStatus();
    return Error(absl::StatusCode::kDeadlineExceeded, "the deadline passed: {}", Message(failure));
  }

 private:
  const Deadline deadline_;
  const Deadline::Clock::time_point start_ = Deadline::Clock::now();
  Deadline::Clock::duration pause_ = std::chrono::milliseconds(2);
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_REMOTE_RETRIES_H_
