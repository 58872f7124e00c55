#ifndef HOTROW_CLIENT_REMOTE_TRAINING_CALLS_H_
#define HOTROW_CLIENT_REMOTE_TRAINING_CALLS_H_

#include <span>

#include "client/remote/caller.h"
#include "common/training_backend.h"

// The steps of a TrainingBackend, at a lone server or split between the primaries of a cluster.
namespace hotrow::internal {

absl::Status SendLeaseChange(Caller& caller, const LeaseChange& change,
                             std::span<const uint32_t> shards, Deadline deadline);
absl::Status SendRenewal(Caller& caller, uint64_t token, std::span<const uint32_t> shards,
                         Deadline deadline);
absl::StatusOr<LeaseSurvey> FetchLeases(Caller& caller, std::span<const uint32_t> shards,
                                        Deadline deadline);
absl::StatusOr<MeetingAnswer> AskAtMeeting(Caller& caller, const MeetingQuestion& question,
                                           Deadline deadline);

// For a cluster. A job holds its lease in every shard, so those that are down are not waited for.
absl::Status CheckNotLeased(Caller& caller, const TableInfo& table, Deadline deadline);

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_REMOTE_TRAINING_CALLS_H_
