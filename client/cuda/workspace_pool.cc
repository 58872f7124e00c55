#include "client/cuda/workspace_pool.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "common/status.h"

namespace hotrow::gpu {

absl::StatusOr<Workspace*> WorkspacePool::Borrow(Deadline deadline) {
  constexpr auto kPollInterval = std::chrono::microseconds(50);  // A GPU signals nothing.
  for (;; std::this_thread::sleep_for(kPollInterval)) {
    // From the first, so that few ever grow.
    for (size_t i = 0; i < kWorkspaces; ++i) {
      if (Take(i, State::kIdle) || Take(i, State::kLeft)) return &workspaces_[i];
    }
    if (deadline.expired()) {
      return Error(absl::StatusCode::kDeadlineExceeded,
                   "the GPU cache runs {} lookups at a time, and none of them ended in time",
                   kWorkspaces);
    }
  }
}

void WorkspacePool::Leave(Workspace* workspace, internal::MissListener* listener) {
  Loan& loan = LoanOf(workspace);
  loan.listener = listener;
  if (listener != nullptr) ++reports_due_;
  loan.state = State::kLeft;
  if (listener != nullptr) listener->OnPending();
}

bool WorkspacePool::Recover() {
  for (size_t i = 0; i < kWorkspaces; ++i) {
    if (Take(i, State::kLeft)) Return(&workspaces_[i]);
  }
  bool any_due = reports_due_ != 0;
  const MutexLock lock(captured_mutex_);
  for (CapturedLookup& captured : captured_) any_due |= captured.Collect();
  return any_due;
}

CapturedLookup& WorkspacePool::ClaimForGraph() {
  const MutexLock lock(captured_mutex_);
  for (size_t i = 0;; ++i) {
    if (i == captured_.size()) captured_.emplace_back(epoch_);
    if (captured_[i].Claim()) return captured_[i];
  }
}

uint64_t WorkspacePool::OldestEpoch() {
  Recover();
  uint64_t oldest = kUnregistered;
  for (const Loan& loan : loans_) oldest = std::min(oldest, loan.epoch.load());
  const MutexLock lock(captured_mutex_);
  for (const CapturedLookup& captured : captured_) oldest = std::min(oldest, captured.epoch());
  return oldest;
}

bool WorkspacePool::Take(size_t index, State expected) {
  Loan& loan = loans_[index];
  if (loan.state != expected || !loan.state.compare_exchange_strong(expected, State::kLent))
    return false;
  if (expected == State::kIdle) return true;
  Workspace& workspace = workspaces_[index];
  if (!workspace.last_use.reached()) {
    loan.state = State::kLeft;
    return false;
  }
  workspace.is_idle = true;
  loan.epoch = kUnregistered;
  if (loan.listener != nullptr) {
    workspace.ReportTo(*loan.listener);
    --reports_due_;
  }
  return true;
}

}  // namespace hotrow::gpu
