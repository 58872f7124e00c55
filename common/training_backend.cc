#include "common/training_backend.h"

#include <algorithm>
#include <random>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "common/key_hash.h"
#include "common/status.h"

namespace hotrow {
namespace {

absl::Status CheckNameLength(std::string_view what, std::string_view name, size_t least) {
  if (name.size() >= least && name.size() <= kMaxJobNameBytes) return absl::OkStatus();
  return Invalid("the name of a {} must have {} to {} bytes, but {} has {}", what, least,
                 kMaxJobNameBytes, Quote(name), name.size());
}

uint64_t HashOfMeeting(std::string_view name) {
  uint64_t hash = 0;
  for (const char byte : name) hash = HashKey(hash + static_cast<uint8_t>(byte));
  return hash;
}

}  // namespace

absl::Status ValidateLeaseChange(const LeaseChange& change) {
  if (change.token == 0) return Invalid("0 is not the token of a lease");
  if (change.end == LeaseEnd::kEnded || change.end == LeaseEnd::kBroken) return absl::OkStatus();
  if (change.end != LeaseEnd::kNone) return Invalid("a lease can be taken, ended or broken");
  HOTROW_RETURN_IF_ERROR(CheckNameLength("job", change.terms.job, 1));
  HOTROW_RETURN_IF_ERROR(CheckNameLength("lease's holder", change.terms.holder, 0));
  const std::chrono::milliseconds duration = change.terms.duration;
  if (duration.count() <= 0 || duration > std::chrono::hours(24)) {
    return Invalid("a lease must last from 1 ms to a day, not {} ms", duration.count());
  }
  if (change.tables.empty() || change.tables.size() > kMaxTables) {
    return Invalid("a lease is for 1 to {} tables, not {}", kMaxTables, change.tables.size());
  }
  return absl::OkStatus();
}

absl::Status LeaseRefusal(const TableInfo& table, const LeaseTerms& terms) {
  return Error(absl::StatusCode::kFailedPrecondition,
               "table {} is being trained by job {}, whose write lease is held by {}: wait until "
               "the job ends, or end its lease with `hotrow lease break`",
               Quote(table.name), Quote(terms.job), Quote(terms.holder));
}

void LeaseSurvey::Add(LeaseSurvey other) {
  shards += other.shards;
  highest_token = std::max(highest_token, other.highest_token);
  for (Held& lease : other.leases) {
    const auto same = std::ranges::find(leases, lease.token, &Held::token);
    if (same == leases.end()) {
      leases.push_back(std::move(lease));
    } else {
      same->remaining = std::max(same->remaining, lease.remaining);
      same->shards += lease.shards;
    }
  }
}

absl::Status LeaseSurvey::CheckFree(std::span<const TableInfo> tables, std::string_view job) const {
  absl::flat_hash_map<uint64_t, const LeaseTerms*> leased;
  for (const Held& lease : leases) {
    if (lease.remaining.count() == 0 || lease.terms.job == job) continue;
    for (const TableInfo& table : lease.tables) leased[table.generation] = &lease.terms;
  }
  for (const TableInfo& table : tables) {
    const auto found = leased.find(table.generation);
    if (found != leased.end()) return LeaseRefusal(table, *found->second);
  }
  return absl::OkStatus();
}

absl::Status ValidateMeetingQuestion(const MeetingQuestion& question) {
  HOTROW_RETURN_IF_ERROR(CheckNameLength("meeting", question.name, 1));
  if (question.world_size == 0 || question.world_size > kMaxMeetingRanks) {
    return Invalid("the world size must be from 1 to {}, not {}", kMaxMeetingRanks,
                   question.world_size);
  }
  if (question.rank >= question.world_size) {
    return Invalid("rank {} is not below the world size, {}", question.rank, question.world_size);
  }
  if (question.payload && question.payload->size() > kMaxMeetingPayloadBytes) {
    return Invalid("a rank may bring {} to a meeting, not {} bytes",
                   FormatSize(kMaxMeetingPayloadBytes), question.payload->size());
  }
  return absl::OkStatus();
}

// A token is above all that the shards have heard of, so they can tell the newer of two attempts
// without a clock. Its random part tells apart those that start together.
absl::StatusOr<uint64_t> TrainingBackend::TakeLease(std::span<const TableInfo> tables,
                                                    const LeaseTerms& terms, Deadline deadline) {
  LeaseChange change = {.token = 1, .terms = terms, .tables = tables};
  HOTROW_RETURN_IF_ERROR(ValidateLeaseChange(change));
  for (;;) {
    HOTROW_ASSIGN_OR_RETURN(const LeaseSurvey survey, SurveyLeases({}, deadline));
    HOTROW_RETURN_IF_ERROR(survey.CheckFree(tables, terms.job));
    change.token = survey.highest_token + 1 + (RandomTicket() >> 32);
    const absl::Status status = ChangeLease(change, {}, deadline);
    if (status.ok()) return change.token;
    // Some shards may have it. What this does not reach lapses.
    const auto patience = std::clamp<Deadline::Clock::duration>(
        deadline.remaining(), std::chrono::milliseconds(500), std::chrono::seconds(2));
    EndLease(tables, change.token, Deadline::After(patience)).IgnoreError();
    if (!absl::IsAborted(status) || deadline.expired()) {
      return absl::Status(status.code(), status.message());
    }
  }
}

absl::Status TrainingBackend::RenewLease(std::span<const TableInfo> /*tables*/, uint64_t token,
                                         Deadline deadline) {
  return ExtendLease(token, {}, deadline);
}

absl::Status TrainingBackend::EndLease(std::span<const TableInfo> /*tables*/, uint64_t token,
                                       Deadline deadline) {
  return ChangeLease({token, LeaseEnd::kEnded}, {}, deadline);
}

absl::Status TrainingBackend::BreakLease(uint64_t token, Deadline deadline) {
  return ChangeLease({token, LeaseEnd::kBroken}, {}, deadline);
}

absl::StatusOr<std::vector<LeaseInfo>> TrainingBackend::ListLeases(Deadline deadline) {
  HOTROW_ASSIGN_OR_RETURN(const LeaseSurvey survey, SurveyLeases({}, deadline));
  std::vector<LeaseInfo> infos;
  for (const LeaseSurvey::Held& lease : survey.leases) {
    // What is left of a lease that lapsed and was lost stops nobody, and cannot be renewed.
    const bool remnant = lease.remaining.count() == 0 && lease.shards < survey.shards;
    if (remnant || lease.tables.empty()) continue;
    std::vector<std::string> names;
    for (const TableInfo& table : lease.tables) names.push_back(table.name);
    std::ranges::sort(names);
    infos.push_back({lease.token, lease.terms.job, lease.terms.holder, std::move(names),
                     lease.terms.duration, lease.remaining});
  }
  std::ranges::sort(infos, {},
                    [](const LeaseInfo& info) { return std::tie(info.job, info.token); });
  return infos;
}

absl::StatusOr<std::vector<std::string>> TrainingBackend::Meet(const Meeting& meeting,
                                                               Deadline deadline) {
  using State = MeetingAnswer::State;
  std::atomic<uint64_t>& last_roll_call =
      last_roll_calls_[(HashOfMeeting(meeting.name) + meeting.rank) % last_roll_calls_.size()];
  MeetingQuestion question = {meeting.name,   meeting.rank,    meeting.world_size,
                              RandomTicket(), meeting.payload, 0,
                              last_roll_call};
  HOTROW_RETURN_IF_ERROR(ValidateMeetingQuestion(question));
  const std::string context = "the meeting of " + Quote(meeting.name);
  std::string obstacle;
  do {
    const bool is_last_moment = deadline.remaining() < std::chrono::seconds(1);
    absl::StatusOr<MeetingAnswer> answer = AskMeeting(question, deadline);
    // The last answer may come too late, and the one before says more than that.
    if (absl::IsDeadlineExceeded(answer.status()) && is_last_moment && !obstacle.empty()) break;
    if (!answer.ok()) return Annotate(answer.status(), context);
    if (answer->state == State::kMet) {
      last_roll_call = answer->roll_call;
      return *answer->payloads;
    }
    if (!answer->obstacle.empty()) obstacle = std::move(answer->obstacle);
    if (answer->roll_call != 0) question.roll_call = answer->roll_call;
    if (answer->state == State::kOutOfTime) break;
    if (answer->state == State::kGathering) {
      question.payload.reset();
    } else if (std::exchange(question.payload, meeting.payload)) {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));  // There was no room for it.
    }
  } while (!deadline.expired());
  return Error(absl::StatusCode::kDeadlineExceeded, "{}: the deadline passed: {}", context,
               obstacle);
}

uint32_t ShardOfMeeting(std::string_view name, uint32_t shards) {
  return ShardOfHash(HashOfMeeting(name), shards);
}

uint64_t RandomTicket() {
  std::random_device entropy;
  return uint64_t{entropy()} << 32 | entropy() | 1;
}

}  // namespace hotrow
