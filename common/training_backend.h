#ifndef HOTROW_COMMON_TRAINING_BACKEND_H_
#define HOTROW_COMMON_TRAINING_BACKEND_H_

#include <array>
#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/backend.h"

namespace hotrow {

// How a job lost its lease. The numbers are part of the protocol and of the disk format.
enum class LeaseEnd : uint8_t { kNone = 0, kEnded = 1, kBroken = 2, kFenced = 3, kLapsed = 4 };

// Takes a lease, or with an `end` makes its token void for good. It is safe to repeat.
struct LeaseChange {
  uint64_t token = 0;
  LeaseEnd end = LeaseEnd::kNone;
  LeaseTerms terms;
  std::span<const TableInfo> tables;
};

absl::Status ValidateLeaseChange(const LeaseChange& change);

// What another writer of a leased table is told.
absl::Status LeaseRefusal(const TableInfo& table, const LeaseTerms& terms);

// The leases in some shards.
struct LeaseSurvey {
  struct Held {
    uint64_t token = 0;
    LeaseTerms terms;
    std::vector<TableInfo> tables;           // That still exist, without their specs.
    std::chrono::milliseconds remaining{0};  // The most in any shard.
    uint32_t shards = 0;                     // That have it.
  };

  // For the survey of other shards.
  void Add(LeaseSurvey other);
  // Fails if a lease that has not lapsed, and is not of `job`, has one of the tables.
  absl::Status CheckFree(std::span<const TableInfo> tables, std::string_view job = {}) const;

  uint32_t shards = 0;
  uint64_t highest_token = 0;  // That any of them has heard of.
  std::vector<Held> leases;
};

// A rank asks again and again until its meeting is over. server/engine/meeting_room.h has the
// rules.
struct MeetingQuestion {
  std::string_view name;
  uint32_t rank = 0;
  uint32_t world_size = 0;
  uint64_t ticket = 0;                      // Random, and the same throughout one Meet.
  std::optional<std::string_view> payload;  // At first, and after kNotListed.
  uint64_t roll_call = 0;                   // The last that the rank has heard of in this Meet.
  uint64_t earlier_roll_call = 0;           // That ended its meeting before this one.
};

absl::Status ValidateMeetingQuestion(const MeetingQuestion& question);

struct MeetingAnswer {
  // The numbers are part of the protocol. After kOutOfTime the rank is no longer listed.
  enum class State : uint8_t { kNotListed = 0, kGathering = 1, kOutOfTime = 2, kMet = 3 };

  State state = State::kNotListed;
  uint64_t roll_call = 0;
  std::string obstacle;                                      // Why they have not met, for people.
  std::shared_ptr<const std::vector<std::string>> payloads;  // Once they have.
};

// A Backend whose leases and meetings are made of steps that one node can answer, so that a
// directory, a server and a cluster share the rest. No `shards` means all of them.
class TrainingBackend : public Backend {
 public:
  absl::StatusOr<uint64_t> TakeLease(std::span<const TableInfo> tables, const LeaseTerms& terms,
                                     Deadline deadline) final;
  absl::Status RenewLease(std::span<const TableInfo> tables, uint64_t token,
                          Deadline deadline) final;
  absl::Status EndLease(std::span<const TableInfo> tables, uint64_t token, Deadline deadline) final;
  absl::Status BreakLease(uint64_t token, Deadline deadline) final;
  absl::StatusOr<std::vector<LeaseInfo>> ListLeases(Deadline deadline) final;
  absl::StatusOr<std::vector<std::string>> Meet(const Meeting& meeting, Deadline deadline) final;

  // Fails with Aborted if the token to be taken is so old that it may have been void.
  virtual absl::Status ChangeLease(const LeaseChange& change, std::span<const uint32_t> shards,
                                   Deadline deadline) = 0;
  virtual absl::Status ExtendLease(uint64_t token, std::span<const uint32_t> shards,
                                   Deadline deadline) = 0;
  virtual absl::StatusOr<LeaseSurvey> SurveyLeases(std::span<const uint32_t> shards,
                                                   Deadline deadline) = 0;
  // Waits a fraction of a second for news. Fails if the meeting has.
  virtual absl::StatusOr<MeetingAnswer> AskMeeting(const MeetingQuestion& question,
                                                   Deadline deadline) = 0;

 private:
  // By a hash of the name and the rank. A collision only costs a check that is seldom needed.
  std::array<std::atomic<uint64_t>, 256> last_roll_calls_{};
};

// On a cluster, a meeting is held by the primary of this shard.
uint32_t ShardOfMeeting(std::string_view name, uint32_t shards);

// Never 0, and unlike any in another process, even a forked one.
uint64_t RandomTicket();

}  // namespace hotrow

#endif  // HOTROW_COMMON_TRAINING_BACKEND_H_
