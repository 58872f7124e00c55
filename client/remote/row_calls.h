// Reads and writes of rows, at a lone server or split between the primaries of a cluster.

#ifndef HOTROW_CLIENT_REMOTE_ROW_CALLS_H_
#define HOTROW_CLIENT_REMOTE_ROW_CALLS_H_

#include <optional>
#include <span>

#include "client/remote/caller.h"
#include "client/remote/key_split.h"
#include "common/backend.h"

namespace hotrow::internal {

// The parts must fit in one request.
absl::Status ReadRows(Caller& caller, std::span<const ReadPart> parts, Deadline deadline);

// One Backend::Write, which may need more than one id. Not thread-safe.
class RowWrite {
 public:
  // The arguments must outlive it.
  RowWrite(Caller& caller, std::span<const WritePart> parts) : caller_(caller), parts_(parts) {}

  // Sends what has not been applied yet. The error is to be passed through WithOutcome.
  absl::Status Send(const RequestId& id, std::span<const RequestId> given_up, Deadline deadline);

  // Whether some of what is left may have been applied, and so cannot go under another id.
  bool in_doubt() const { return whole_in_doubt_ || !progress_.in_doubt.empty(); }
  // The node that refused the last id, if the write was split.
  const PoolPtr& refused_id() const { return progress_.refused_id; }

  // Marks an error as of unknown outcome unless certainly no row has changed.
  absl::Status WithOutcome(const absl::Status& status) const;

 private:
  absl::Status SendWhole(const wire::RequestId& id, Deadline deadline);
  absl::Status SendSplit(const wire::RequestId& id, KeySplit& split, Deadline deadline);

  Caller& caller_;
  const std::span<const WritePart> parts_;
  bool whole_in_doubt_ = false;
  std::optional<KeySplit> split_;
  ShardProgress progress_;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_REMOTE_ROW_CALLS_H_
