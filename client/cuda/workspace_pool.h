#ifndef HOTROW_CLIENT_CUDA_WORKSPACE_POOL_H_
#define HOTROW_CLIENT_CUDA_WORKSPACE_POOL_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>

#include "absl/status/statusor.h"
#include "client/cuda/captured_lookup.h"
#include "client/cuda/workspace.h"
#include "common/deadline.h"
#include "common/mutex.h"

namespace hotrow::gpu {

// Lends workspaces to lookups, and knows which lookups may still be reading slots.
//
// A lookup registers before it launches its probes, and is unregistered when they are seen to have
// ended. Slots that had left the index before EndEpoch returned e can be read only by lookups
// registered in epochs up to e. Thread-safe, and a lookup that is not being captured takes no lock.
class WorkspacePool {
 public:
  static constexpr size_t kWorkspaces = 16;
  static constexpr uint64_t kUnregistered = CapturedLookup::kUnregistered;

  // Waits while all are lent. The last borrower's kernels may still be queued: see `last_use`.
  absl::StatusOr<Workspace*> Borrow(Deadline deadline);
  void Return(Workspace* workspace) { LoanOf(workspace).state = State::kIdle; }

  // For a lookup that has not seen its work end. The workspace stays lent, and registered if it is,
  // until `last_use` is reached. What it probed is then reported to `listener`, if there is one.
  void Leave(Workspace* workspace, internal::MissListener* listener);
  // Takes back those that were left and have been reached. Returns whether any has yet to report.
  bool Recover();

  // Returns one that is claimed. They are used again, as freeing memory waits for the whole GPU.
  CapturedLookup& ClaimForGraph();

  // One that is still registered keeps its epoch, for the kernels that it has already launched.
  void Register(Workspace& workspace) {
    std::atomic<uint64_t>& epoch = LoanOf(&workspace).epoch;
    if (epoch == kUnregistered) epoch = epoch_.load();
  }
  void Unregister(Workspace& workspace) { LoanOf(&workspace).epoch = kUnregistered; }

  uint64_t EndEpoch() { return epoch_++; }
  // Of any registered lookup, or kUnregistered.
  uint64_t OldestEpoch();

 private:
  enum class State : uint8_t { kIdle, kLent, kLeft };

  struct Loan {
    std::atomic<State> state = State::kIdle;
    std::atomic<uint64_t> epoch = kUnregistered;
    internal::MissListener* listener = nullptr;
  };

  Loan& LoanOf(const Workspace* workspace) { return loans_[workspace - workspaces_.data()]; }
  // Takes a workspace that is idle, or was left and has been reached.
  bool Take(size_t index, State expected);

  std::array<Workspace, kWorkspaces> workspaces_;
  std::array<Loan, kWorkspaces> loans_;
  std::atomic<uint64_t> epoch_ = 0;
  std::atomic<uint32_t> reports_due_ = 0;

  Mutex captured_mutex_;
  std::deque<CapturedLookup> captured_ ABSL_GUARDED_BY(captured_mutex_);
};

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_WORKSPACE_POOL_H_
