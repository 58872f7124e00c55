#ifndef HOTROW_SERVER_ENGINE_MEETING_ROOM_H_
#define HOTROW_SERVER_ENGINE_MEETING_ROOM_H_

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "common/mutex.h"
#include "server/engine/gathering.h"

namespace hotrow::engine {

// Where the ranks of training jobs meet. It is only in memory: a rank that finds itself not listed,
// after a restart or at a new primary, brings its payload again. When a meeting ends its name is
// free for the next, and its result is kept by ticket for a while, for those that have yet to ask
// and for retries. Thread-safe.
class MeetingRoom {
 public:
  explicit MeetingRoom(uint64_t budget_bytes);

  absl::StatusOr<MeetingAnswer> Ask(const MeetingQuestion& question, Deadline deadline);

 private:
  using Time = Gathering::Time;

  struct Result {
    std::string name;
    std::vector<uint64_t> tickets;
    absl::StatusOr<MeetingAnswer> answer;
    size_t memory_bytes = 0;
    Time asked;
  };

  // False if there is no room for the rank.
  bool List(const MeetingQuestion& question, Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Null unless the question's rank is listed.
  Gathering* GatheringOf(const MeetingQuestion& question) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  MeetingAnswer Report(std::string_view name, const Gathering& gathering) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Conclude(std::string_view name, Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Tidy(Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ForgetOldestResult() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const size_t most_bytes_;

  Mutex mutex_;
  CondVar news_;
  std::map<std::string, Gathering, std::less<>> gatherings_ ABSL_GUARDED_BY(mutex_);
  std::deque<Result> results_ ABSL_GUARDED_BY(mutex_);  // The oldest first.
  std::map<uint64_t, Result*> by_ticket_ ABSL_GUARDED_BY(mutex_);
  // By name, the last result if that is a failure.
  std::map<std::string, const Result*, std::less<>> failures_ ABSL_GUARDED_BY(mutex_);
  size_t memory_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  Time tidied_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_MEETING_ROOM_H_
