#include "client/remote/request_ids.h"

#include <algorithm>

#include "thrift/conversions.h"

namespace hotrow::internal {
namespace {

// Together they are used for longer than an id's lifetime.
constexpr size_t kMostIdsWithDoubts = 8;

}  // namespace

void RequestIds::Adopt(ClientId client, std::chrono::milliseconds lifetime) {
  const MutexLock lock(mutex_);
  if (client_ && !renew_.expired()) return;  // Another thread was quicker.
  client_ = client;
  renew_ = Deadline::After(std::clamp<std::chrono::milliseconds>(
      lifetime / 6, std::chrono::seconds(1), std::chrono::hours(24)));
}

void RequestIds::Discard(ClientId client) {
  const MutexLock lock(mutex_);
  if (client_ == client) client_.reset();
}

absl::StatusOr<std::optional<RequestId>> RequestIds::Begin(std::vector<RequestId>& given_up,
                                                           Deadline deadline) {
  const MutexLock lock(mutex_);
  while (given_up_.size() + kMostIdsWithDoubts > wire::kMostGivenUp) {
    if (finished_.WaitUntil(mutex_, deadline)) continue;
    return Error(absl::StatusCode::kDeadlineExceeded,
                 "the deadline passed: {} writes have timed out since one that is still waiting",
                 given_up_.size());
  }
  if (!client_ || renew_.expired()) return std::nullopt;
  const ClientId own = *client_;
  unfinished_.insert(++last_sequence_);
  const uint64_t oldest = OldestUnfinished();
  for (const auto& [sequence, client] : given_up_) given_up.push_back({client, sequence, oldest});
  for (const auto& [client, sequence] : ids_with_doubts_) {
    if (client != own) given_up.push_back({client, sequence, oldest});
  }
  return RequestId{own, last_sequence_, oldest};
}

void RequestIds::Finish(const RequestId& id, bool in_doubt) {
  const MutexLock lock(mutex_);
  unfinished_.erase(id.sequence);
  if (in_doubt) given_up_[id.sequence] = id.client;
  while (!given_up_.empty() && given_up_.begin()->first < OldestUnfinished()) {
    ids_with_doubts_[given_up_.begin()->second] = given_up_.begin()->first;
    given_up_.erase(given_up_.begin());
    if (ids_with_doubts_.size() > kMostIdsWithDoubts)
      ids_with_doubts_.erase(ids_with_doubts_.begin());
    finished_.NotifyAll();
  }
}

uint64_t RequestIds::OldestUnfinished() const {
  return unfinished_.empty() ? last_sequence_ + 1 : *unfinished_.begin();
}

}  // namespace hotrow::internal
