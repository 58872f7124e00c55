#ifndef HOTROW_SERVER_ENGINE_GROUP_LIMITS_H_
#define HOTROW_SERVER_ENGINE_GROUP_LIMITS_H_

#include <set>
#include <utility>

#include "common/backend.h"

namespace hotrow::engine {

// Says which writes may be computed together and logged as one record.
class GroupLimits {
 public:
  // Counts the write in if it fits. The first always does.
  bool Admit(const RequestId& id, size_t bytes) {
    if (bytes_ != 0 && bytes_ + bytes > kRequestBytes) return false;
    // A retry that has caught up with its original waits until the ledgers know of that.
    if (id.sequence != 0 && !ids_.emplace(id.client, id.sequence).second) return false;
    bytes_ += bytes;
    return true;
  }

 private:
  std::set<std::pair<ClientId, uint64_t>> ids_;
  size_t bytes_ = 0;
};

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_GROUP_LIMITS_H_
