#ifndef HOTROW_SERVER_STORAGE_REWRITE_BACKOFF_H_
#define HOTROW_SERVER_STORAGE_REWRITE_BACKOFF_H_

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>

namespace hotrow::storage {

// Says when a rewrite of all files may follow one that failed. Each failure can fail writes too,
// and what a rewrite needs is not known beforehand, so it is tried ever more rarely, unless its
// prospects have improved.
class RewriteBackoff {
 public:
  using Time = std::chrono::steady_clock::time_point;

  // As measured before an attempt.
  struct Prospects {
    uint64_t free_bytes = 0;
    uint64_t dead_bytes = 0;
  };

  bool Allows(Prospects prospects, Time now) const {
    if (!failed_ || now >= retry_at_) return true;
    const uint64_t clearly = failed_->dead_bytes / 8;
    return prospects.free_bytes > failed_->free_bytes + clearly ||
           prospects.dead_bytes > failed_->dead_bytes + clearly;
  }

  void NoteFailure(Prospects prospects, Time now) {
    pause_ = failed_ ? std::min(2 * pause_, kLongestPause) : kFirstPause;
    retry_at_ = now + pause_;
    failed_ = prospects;
  }

  void NoteSuccess() { failed_.reset(); }

 private:
  static constexpr std::chrono::seconds kFirstPause{2};
  static constexpr std::chrono::seconds kLongestPause = std::chrono::hours(1);

  std::optional<Prospects> failed_;
  std::chrono::seconds pause_ = kFirstPause;
  Time retry_at_;
};

}  // namespace hotrow::storage

#endif  // HOTROW_SERVER_STORAGE_REWRITE_BACKOFF_H_
