#include "server/engine/gathering.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "common/status.h"

namespace hotrow::engine {
namespace {

// Such as "rank 1" or "ranks 1, 4-6".
std::string NameRanks(const std::set<uint32_t>& ranks) {
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (auto next = ranks.begin(); next != ranks.end();) {
    if (next != ranks.begin()) text += ", ";
    const uint32_t first = *next;
    uint32_t last = first;
    while (++next != ranks.end() && *next == last + 1) ++last;
    text += first == last ? fmt::format("{}", first) : fmt::format("{}-{}", first, last);
  }
  return text;
}

}  // namespace

size_t Gathering::BytesFor(const MeetingQuestion& question) {
  return 512 + question.name.size() + question.payload.value_or("").size();
}

std::vector<uint64_t> Gathering::Tickets() const {
  std::vector<uint64_t> tickets;
  for (const auto& [ticket, rank] : ranks_) tickets.push_back(ticket);
  return tickets;
}

std::string Gathering::Obstacle() const {
  std::set<uint32_t> silent;
  std::vector<bool> listed;
  for (const auto& [ticket, rank] : ranks_) {
    listed.resize(std::max<size_t>(listed.size(), rank.world_size));
    listed[rank.number] = true;
    if (roll_call_ != 0 && rank.answered != roll_call_) silent.insert(rank.number);
  }
  if (!conflict_.ok()) return std::string(Message(conflict_));
  if (!silent.empty()) return NameRanks(silent) + " came, but fell silent";
  std::set<uint32_t> absent;
  std::set<uint32_t> gone;
  for (uint32_t rank = 0; rank < listed.size(); ++rank) {
    if (!listed[rank]) (struck_off_.contains(rank) ? gone : absent).insert(rank);
  }
  std::string text;
  if (!absent.empty()) text = fmt::format("{} of {} never came", NameRanks(absent), listed.size());
  if (!absent.empty() && !gone.empty()) text += ", and ";
  if (!gone.empty()) text += NameRanks(gone) + " gave up or died";
  return text;
}

void Gathering::Add(const MeetingQuestion& question, Time now) {
  const std::string_view payload = question.payload.value_or("");
  const bool too_large = payload_bytes_ + payload.size() > most_payload_bytes_;
  const Rank& rank = ranks_[question.ticket] = {
      .number = question.rank,
      .world_size = question.world_size,
      .payload = std::string(too_large ? "" : payload),
      .too_large = too_large,
      .memory_bytes = BytesFor(question) - (too_large ? payload.size() : 0),
      .first_roll_call = question.roll_call,
      .earlier_roll_call = question.earlier_roll_call,
      .heard = now};
  payload_bytes_ += rank.payload.size();
  memory_bytes_ += rank.memory_bytes;
  last_arrival_ = now;
  NoteChange();
}

bool Gathering::Hear(const MeetingQuestion& question, Time now) {
  // Ranks that start together should all hear of a conflict, not only the first two.
  constexpr auto kWaitForOthers = std::chrono::seconds(1);
  Rank& rank = ranks_.at(question.ticket);
  rank.heard = now;
  const bool ready =
      conflict_.ok() ? ranks_.size() == rank.world_size : now - last_arrival_ >= kWaitForOthers;
  if (roll_call_ == 0 && ready) roll_call_ = RandomTicket();
  if (roll_call_ == 0 || question.roll_call != roll_call_) return false;
  if (std::exchange(rank.answered, roll_call_) != roll_call_) ++answers_;
  return answers_ == ranks_.size();
}

void Gathering::Remove(uint64_t ticket) {
  const Rank& rank = ranks_.at(ticket);
  struck_off_.insert(rank.number);
  payload_bytes_ -= rank.payload.size();
  memory_bytes_ -= rank.memory_bytes;
  ranks_.erase(ticket);
  NoteChange();
}

void Gathering::RemoveSilent(Time now) {
  for (const uint64_t ticket : Tickets()) {
    if (now - ranks_.at(ticket).heard > kPatience) Remove(ticket);
  }
}

absl::StatusOr<std::vector<std::string>> Gathering::TakeResult() {
  HOTROW_RETURN_IF_ERROR(conflict_);
  std::vector<std::string> payloads(ranks_.size());
  for (auto& [ticket, rank] : ranks_) payloads[rank.number] = std::move(rank.payload);
  return payloads;
}

void Gathering::NoteChange() {
  conflict_ = FindConflict();
  roll_call_ = 0;
  answers_ = 0;
}

absl::Status Gathering::FindConflict() const {
  constexpr std::string_view kCure = "give each job its own name, as with HOTROW_JOB";
  absl::flat_hash_set<uint64_t> concluded;
  for (const auto& [ticket, rank] : ranks_) concluded.insert(rank.earlier_roll_call);
  std::vector<bool> claimed(kMaxMeetingRanks);
  for (const auto& [ticket, rank] : ranks_) {
    const Rank& first = ranks_.begin()->second;
    if (rank.world_size != first.world_size) {
      return Invalid(
          "rank {} has a world size of {}, but rank {} has {}: start all with the same, and {}",
          first.number, first.world_size, rank.number, rank.world_size, kCure);
    }
    if (claimed[rank.number]) {
      return Error(absl::StatusCode::kFailedPrecondition,
                   "two live processes claim rank {}: give each its own RANK, and {}", rank.number,
                   kCure);
    }
    claimed[rank.number] = true;
    if (rank.first_roll_call != 0 && concluded.contains(rank.first_roll_call)) {
      return Error(
          absl::StatusCode::kAborted,
          "rank {} missed the end of a meeting that the others have left, since it stalled "
          "or the server failed just then: start the job again",
          rank.number);
    }
    if (rank.too_large) {
      return Error(absl::StatusCode::kResourceExhausted,
                   "together the ranks bring more than {}, which is all that the store's memory "
                   "budget allows a meeting",
                   FormatSize(most_payload_bytes_));
    }
  }
  return absl::OkStatus();
}

}  // namespace hotrow::engine
