#include "thrift/training_conversions.h"

#include <algorithm>

#include "absl/strings/ascii.h"

namespace hotrow::wire {
namespace {

LeaseTerms TermsToWire(const hotrow::LeaseTerms& terms) {
  LeaseTerms result;
  result.job = terms.job;
  result.holder = terms.holder;
  result.duration_ms = terms.duration.count();
  return result;
}

hotrow::LeaseTerms TermsFromWire(const LeaseTerms& terms) {
  return {terms.job, terms.holder, std::chrono::milliseconds(terms.duration_ms)};
}

std::vector<TableRef> RefsTo(std::span<const TableInfo> tables) {
  std::vector<TableRef> refs;
  for (const TableInfo& table : tables) refs.push_back(RefTo(table));
  return refs;
}

std::vector<TableInfo> TablesReferredTo(const std::vector<TableRef>& refs) {
  std::vector<TableInfo> tables;
  tables.reserve(refs.size());
  for (const TableRef& ref : refs) tables.push_back(FromWire(ref));
  return tables;
}

}  // namespace

LeaseChange ToWire(const hotrow::LeaseChange& change) {
  LeaseChange result;
  result.token = static_cast<int64_t>(change.token);
  result.ending = static_cast<int8_t>(change.end);
  result.terms = TermsToWire(change.terms);
  result.tables = RefsTo(change.tables);
  return result;
}

hotrow::LeaseChange FromWire(const LeaseChange& change, std::vector<TableInfo>& tables) {
  tables = TablesReferredTo(change.tables);
  return {static_cast<uint64_t>(change.token), static_cast<LeaseEnd>(change.ending),
          TermsFromWire(change.terms), tables};
}

LeaseSurvey ToWire(const hotrow::LeaseSurvey& survey) {
  LeaseSurvey result;
  result.shards = static_cast<int32_t>(survey.shards);
  result.highest_token = static_cast<int64_t>(survey.highest_token);
  for (const hotrow::LeaseSurvey::Held& lease : survey.leases) {
    HeldLease& held = result.leases.emplace_back();
    held.token = static_cast<int64_t>(lease.token);
    held.terms = TermsToWire(lease.terms);
    held.tables = RefsTo(lease.tables);
    held.remaining_ms = lease.remaining.count();
    held.shards = static_cast<int32_t>(lease.shards);
  }
  return result;
}

hotrow::LeaseSurvey FromWire(const LeaseSurvey& survey) {
  hotrow::LeaseSurvey result = {static_cast<uint32_t>(survey.shards),
                                static_cast<uint64_t>(survey.highest_token)};
  for (const HeldLease& held : survey.leases) {
    result.leases.push_back({static_cast<uint64_t>(held.token), TermsFromWire(held.terms),
                             TablesReferredTo(held.tables),
                             std::chrono::milliseconds(held.remaining_ms),
                             static_cast<uint32_t>(held.shards)});
  }
  return result;
}

MeetingQuestion ToWire(const hotrow::MeetingQuestion& question) {
  MeetingQuestion result;
  result.name = question.name;
  result.rank = static_cast<int32_t>(question.rank);
  result.world_size = static_cast<int32_t>(question.world_size);
  result.ticket = static_cast<int64_t>(question.ticket);
  if (question.payload) result.__set_payload(std::string(*question.payload));
  result.roll_call = static_cast<int64_t>(question.roll_call);
  result.earlier_roll_call = static_cast<int64_t>(question.earlier_roll_call);
  return result;
}

hotrow::MeetingQuestion FromWire(const MeetingQuestion& question) {
  return {
      question.name,
      static_cast<uint32_t>(question.rank),
      static_cast<uint32_t>(question.world_size),
      static_cast<uint64_t>(question.ticket),
      question.__isset.payload ? std::optional<std::string_view>(question.payload) : std::nullopt,
      static_cast<uint64_t>(question.roll_call),
      static_cast<uint64_t>(question.earlier_roll_call)};
}

MeetingAnswer ToWire(const hotrow::MeetingAnswer& answer) {
  MeetingAnswer result;
  result.state = static_cast<int8_t>(answer.state);
  result.roll_call = static_cast<int64_t>(answer.roll_call);
  result.obstacle = answer.obstacle;
  return result;
}

absl::StatusOr<hotrow::MeetingAnswer> FromWire(const MeetingAnswer& answer) {
  const auto state = static_cast<hotrow::MeetingAnswer::State>(answer.state);
  if (state > hotrow::MeetingAnswer::State::kMet ||
      std::ranges::any_of(answer.obstacle, absl::ascii_iscntrl)) {
    return absl::InternalError("malformed reply: it is not the state of a meeting");
  }
  return hotrow::MeetingAnswer{state, static_cast<uint64_t>(answer.roll_call), answer.obstacle};
}

}  // namespace hotrow::wire
