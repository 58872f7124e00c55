#ifndef HOTROW_CLIENT_REMOTE_REQUEST_IDS_H_
#define HOTROW_CLIENT_REMOTE_REQUEST_IDS_H_

#include <chrono>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "common/backend.h"
#include "common/mutex.h"

namespace hotrow::internal {

// Numbers one process's writes, and knows which of them it may still send again, and which it has
// given up although they may still arrive. Thread-safe.
class RequestIds {
 public:
  // Takes an id from the server. It is used for a sixth of its lifetime, which leaves the rest for
  // retries.
  void Adopt(ClientId client, std::chrono::milliseconds lifetime);

  // For an id that the server has refused.
  void Discard(ClientId client);

  // Nothing if a new client id must be adopted first. `given_up` gets the writes that must not be
  // applied after this one, where its id does not say so. While those are more than a request can
  // name, it waits for older writes to finish.
  absl::StatusOr<std::optional<RequestId>> Begin(std::vector<RequestId>& given_up,
                                                 Deadline deadline);

  void Finish(const RequestId& id, bool in_doubt);

 private:
  uint64_t OldestUnfinished() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Mutex mutex_;
  CondVar finished_;
  std::optional<ClientId> client_ ABSL_GUARDED_BY(mutex_);
  Deadline renew_ ABSL_GUARDED_BY(mutex_) = Deadline::After({});
  uint64_t last_sequence_ ABSL_GUARDED_BY(mutex_) = 0;  // It counts on from one id to the next.
  std::set<uint64_t> unfinished_ ABSL_GUARDED_BY(mutex_);
  // By sequence, the writes given up that come after an unfinished one.
  std::map<uint64_t, ClientId> given_up_ ABSL_GUARDED_BY(mutex_);
  // The last few ids under which others were given up, with the sequence of one.
  std::map<ClientId, uint64_t> ids_with_doubts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_REMOTE_REQUEST_IDS_H_
