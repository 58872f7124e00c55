#ifndef HOTROW_CLIENT_OUTLAST_MERGES_H_
#define HOTROW_CLIENT_OUTLAST_MERGES_H_

#include <optional>

#include "absl/functional/function_ref.h"
#include "client/session.h"

namespace hotrow::internal {

// A bulk load outruns the merging of the store's files, and is then stopped until a merge ends,
// which can take minutes. So this repeats a `step` that timed out, for as long as the store answers
// and is merging. The bound is for a merge that a stalled disk keeps from ever ending. The step
// must be safe to repeat.
inline absl::Status OutlastMerges(Session& session, std::optional<Seconds> timeout,
                                  absl::FunctionRef<absl::Status()> step) {
  constexpr int kMostTimeouts = 120;
  for (int timeouts = 1;; ++timeouts) {
    absl::Status status = step();
    if (!absl::IsDeadlineExceeded(status) || timeouts == kMostTimeouts) return status;
    const absl::StatusOr<Session::Call> call = session.Begin(timeout);
    if (!call.ok() || call->deadline().expired()) return status;  // As after an interrupt.
    const absl::StatusOr<StoreStatus> store = call->backend().GetStatus(call->deadline());
    if (!store.ok() || !store->compacting) return status;
  }
}

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_OUTLAST_MERGES_H_
