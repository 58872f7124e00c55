#ifndef HOTROW_COMMON_ROW_CACHE_CHANGE_CLOCK_H_
#define HOTROW_COMMON_ROW_CACHE_CHANGE_CLOCK_H_

#include <array>
#include <atomic>
#include <cstdint>

#include "common/row_cache/layout.h"

namespace hotrow::row_cache {

// Tells readers which of the rows that they copied may have changed meanwhile. It is a sequence
// lock for the whole cache, so that a block of keys needs one check if nothing was written, and it
// notes when each group of keys last changed, so that a write spoils only its own group's copies.
//
// A reader takes the time before it reads the index. An entry's slot then holds a key of the same
// digest, and so of the same group, until that group changes. With a later time, the slot could
// have passed to a key of another group, and its header could be seen half written.
//
// Any number of readers, one writer at a time.
class ChangeClock {
 public:
  using Time = uint64_t;  // Odd during a change.

  // Lives while the writer changes a slot that holds, or is about to hold, the key.
  class Change {
   public:
    Change(ChangeClock& clock, KeyHash hash) : clock_(clock), end_(clock.now_.get() + 2) {
      clock_.now_.publish(end_ - 1);  // A reader that takes this time sees earlier changes.
      clock_.changed_at_[GroupOf(hash)].set(end_);
      std::atomic_thread_fence(std::memory_order_release);
    }
    ~Change() { clock_.now_.publish(end_); }
    Change(const Change&) = delete;
    Change& operator=(const Change&) = delete;

   private:
    ChangeClock& clock_;
    const Time end_;
  };

  Time Now() const { return now_.follow(); }

  // Ask these after the copies and an acquire fence.
  bool AnyChangeSince(Time time) const { return time % 2 != 0 || now_.get() != time; }
  bool MayHaveChangedSince(Time time, KeyHash hash) const {
    return changed_at_[GroupOf(hash)].get() > time;
  }

 private:
  static constexpr size_t kGroups = 1024;

  static size_t GroupOf(KeyHash hash) { return hash.digest() / 2 % kGroups; }

  alignas(kCacheLineBytes) Relaxed<Time> now_;
  alignas(kCacheLineBytes) std::array<Relaxed<Time>, kGroups> changed_at_;
};

}  // namespace hotrow::row_cache

#endif  // HOTROW_COMMON_ROW_CACHE_CHANGE_CLOCK_H_
