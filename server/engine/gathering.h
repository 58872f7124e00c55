#ifndef HOTROW_SERVER_ENGINE_GATHERING_H_
#define HOTROW_SERVER_ENGINE_GATHERING_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "common/training_backend.h"

namespace hotrow::engine {

// The ranks that are waiting under one name.
//
// A rank that has died is still listed for a moment. So nothing is decided from the list alone:
// once it is complete, or shows a conflict, there is a roll call, which every rank on it must
// answer with a new question, and which starts afresh whenever the list changes. Not thread-safe.
class Gathering {
 public:
  using Time = Deadline::Clock::time_point;

  // A rank that has not asked for this long is struck off.
  static constexpr auto kPatience = std::chrono::seconds(2);

  explicit Gathering(size_t most_payload_bytes) : most_payload_bytes_(most_payload_bytes) {}

  // What listing the question's rank adds to memory_bytes, at most.
  static size_t BytesFor(const MeetingQuestion& question);

  bool empty() const { return ranks_.empty(); }
  bool Lists(uint64_t ticket) const { return ranks_.contains(ticket); }
  size_t memory_bytes() const { return memory_bytes_; }
  // 0 while there is none.
  uint64_t roll_call() const { return roll_call_; }
  std::vector<uint64_t> Tickets() const;
  std::string Obstacle() const;

  // The question must have a payload.
  void Add(const MeetingQuestion& question, Time now);
  // For each question of a listed rank. True once all have answered the roll call.
  bool Hear(const MeetingQuestion& question, Time now);
  void Remove(uint64_t ticket);
  void RemoveSilent(Time now);

  // After the roll call: the payloads by rank, or the conflict.
  absl::StatusOr<std::vector<std::string>> TakeResult();

 private:
  struct Rank {
    uint32_t number = 0;
    uint32_t world_size = 0;
    std::string payload;  // Left out if the meeting has no room for it.
    bool too_large = false;
    size_t memory_bytes = 0;
    // As of its first question here.
    uint64_t first_roll_call = 0;
    uint64_t earlier_roll_call = 0;
    Time heard;
    uint64_t answered = 0;  // A roll call.
  };

  void NoteChange();
  absl::Status FindConflict() const;

  size_t most_payload_bytes_;
  std::map<uint64_t, Rank> ranks_;  // By ticket.
  std::set<uint32_t> struck_off_;
  size_t payload_bytes_ = 0;
  size_t memory_bytes_ = 0;
  Time last_arrival_;
  absl::Status conflict_;
  uint64_t roll_call_ = 0;
  size_t answers_ = 0;
};

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_GATHERING_H_
