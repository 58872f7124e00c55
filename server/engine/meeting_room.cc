#include "server/engine/meeting_room.h"

#include <algorithm>

#include "common/status.h"

namespace hotrow::engine {

// It is not taken from the budget, so it must be a small part of what a server may use beyond that.
MeetingRoom::MeetingRoom(uint64_t budget_bytes)
    : most_bytes_(std::clamp<uint64_t>(budget_bytes / 64, 2 * kMiB, 32 * kMiB)) {}

absl::StatusOr<MeetingAnswer> MeetingRoom::Ask(const MeetingQuestion& question, Deadline deadline) {
  // Less than a client waits before it suspects the node.
  constexpr Deadline::Clock::duration kLongestWait = std::chrono::milliseconds(150);
  HOTROW_RETURN_IF_ERROR(ValidateMeetingQuestion(question));
  // A payload's frame is memory that must not be held for long.
  const Deadline until = Deadline::After(std::min(
      question.payload ? Deadline::Clock::duration() : kLongestWait, deadline.remaining()));
  const MutexLock lock(mutex_);
  const Time now = Deadline::Clock::now();
  Tidy(now);
  if (question.payload && !by_ticket_.contains(question.ticket) && !List(question, now)) {
    return MeetingAnswer{.obstacle = "other meetings take all the memory that there is for them"};
  }
  if (Gathering* const gathering = GatheringOf(question)) {
    const uint64_t roll_call = gathering->roll_call();
    const bool all_answered = gathering->Hear(question, now);
    if (all_answered || gathering->roll_call() != roll_call) news_.NotifyAll();
    if (all_answered) Conclude(question.name, now);
  }

  for (;; news_.WaitUntil(mutex_, until)) {
    if (const auto found = by_ticket_.find(question.ticket); found != by_ticket_.end()) {
      found->second->asked = now;
      return found->second->answer;
    }
    Gathering* const gathering = GatheringOf(question);
    if (gathering == nullptr) return MeetingAnswer{};
    const bool called = gathering->roll_call() != 0 && gathering->roll_call() != question.roll_call;
    if (!called && !until.expired()) continue;
    MeetingAnswer answer = Report(question.name, *gathering);
    if (deadline.expired()) {
      answer.state = MeetingAnswer::State::kOutOfTime;
      memory_bytes_ -= gathering->memory_bytes();
      gathering->Remove(question.ticket);
      memory_bytes_ += gathering->memory_bytes();
      if (gathering->empty()) gatherings_.erase(gatherings_.find(question.name));
    }
    return answer;
  }
}

bool MeetingRoom::List(const MeetingQuestion& question, Time now) {
  if (GatheringOf(question) != nullptr) return true;
  while (memory_bytes_ + Gathering::BytesFor(question) > most_bytes_) {
    if (results_.empty() || now - results_.front().asked < Gathering::kPatience) return false;
    ForgetOldestResult();
  }
  Gathering& gathering =
      gatherings_.try_emplace(std::string(question.name), most_bytes_ / 2).first->second;
  memory_bytes_ -= gathering.memory_bytes();
  gathering.Add(question, now);
  memory_bytes_ += gathering.memory_bytes();
  return true;
}

Gathering* MeetingRoom::GatheringOf(const MeetingQuestion& question) {
  const auto found = gatherings_.find(question.name);
  return found != gatherings_.end() && found->second.Lists(question.ticket) ? &found->second
                                                                            : nullptr;
}

MeetingAnswer MeetingRoom::Report(std::string_view name, const Gathering& gathering) const {
  MeetingAnswer answer = {MeetingAnswer::State::kGathering, gathering.roll_call(),
                          gathering.Obstacle()};
  // For a rank that came too late to hear it with the others.
  if (const auto failure = failures_.find(name); failure != failures_.end()) {
    answer.obstacle +=
        fmt::format(" (the meeting before failed: {})", Message(failure->second->answer.status()));
  }
  return answer;
}

void MeetingRoom::Conclude(std::string_view name, Time now) {
  auto ended = gatherings_.extract(gatherings_.find(name));
  Gathering& gathering = ended.mapped();
  absl::StatusOr<std::vector<std::string>> payloads = gathering.TakeResult();
  Result& result = results_.emplace_back(
      Result{ended.key(), gathering.Tickets(), MeetingAnswer(), gathering.memory_bytes(), now});
  for (const uint64_t ticket : result.tickets) by_ticket_[ticket] = &result;
  if (payloads.ok()) {
    result.answer = MeetingAnswer{MeetingAnswer::State::kMet, gathering.roll_call(), "",
                                  std::make_shared<std::vector<std::string>>(*std::move(payloads))};
    failures_.erase(result.name);
  } else {
    result.answer = payloads.status();
    failures_[result.name] = &result;
  }
}

void MeetingRoom::Tidy(Time now) {
  constexpr auto kKeepResults = std::chrono::minutes(1);
  if (now - tidied_ < std::chrono::milliseconds(100)) return;
  tidied_ = now;
  for (auto& [name, gathering] : gatherings_) {
    memory_bytes_ -= gathering.memory_bytes();
    gathering.RemoveSilent(now);
    memory_bytes_ += gathering.memory_bytes();
  }
  std::erase_if(gatherings_, [](const auto& entry) { return entry.second.empty(); });
  while (!results_.empty() && now - results_.front().asked > kKeepResults) ForgetOldestResult();
}

void MeetingRoom::ForgetOldestResult() {
  const Result& result = results_.front();
  for (const uint64_t ticket : result.tickets) by_ticket_.erase(ticket);
  const auto failure = failures_.find(result.name);
  if (failure != failures_.end() && failure->second == &result) failures_.erase(failure);
  memory_bytes_ -= result.memory_bytes;
  results_.pop_front();
}

}  // namespace hotrow::engine
