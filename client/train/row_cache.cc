#include "client/train/row_cache.h"

#include "common/status_macros.h"

namespace hotrow::internal {

absl::Status RowCache::Open() {
  for (std::unique_ptr<Marker>& marker : used_) {
    HOTROW_ASSIGN_OR_RETURN(marker, device_.NewMarker());
  }
  HOTROW_ASSIGN_OR_RETURN(touched_, device_.NewMarker());
  return absl::OkStatus();
}

absl::Status RowCache::Use(StreamHandle stream, absl::FunctionRef<absl::Status()> work) {
  const MutexLock lock(use_mutex_);
  HOTROW_RETURN_IF_ERROR(touched_->Precede(stream));
  ++uses_;
  absl::Status status = work();
  status.Update(used_[uses_ % used_.size()]->Set(stream));
  return status;
}

absl::Status RowCache::AwaitUses() {
  const MutexLock lock(use_mutex_);
  return used_[uses_ % used_.size()]->Precede(device_.side_stream());
}

absl::Status RowCache::Exclusively(absl::FunctionRef<absl::Status()> work) {
  const MutexLock lock(use_mutex_);
  HOTROW_RETURN_IF_ERROR(used_[uses_ % used_.size()]->Precede(device_.side_stream()));
  absl::Status status = work();
  status.Update(touched_->Set(device_.side_stream()));
  return status;
}

void RowCache::Unpin(const std::shared_ptr<Claim>& claim) {
  if (claims_.erase(claim) == 0) return;
  if (claim->last_use != 0) {
    // Its last step may still be queued. A marker that has been set again since is only later. If
    // this fails, the device has failed and runs nothing more.
    used_[claim->last_use % used_.size()]->Precede(device_.side_stream()).IgnoreError();
  }
  Release(*claim);
}

void RowCache::SetCounts(const Counts& counts) {
  const MutexLock lock(counts_mutex_);
  counts_ = counts;
}

void RowCache::AddStats(TrainerStats& stats) const {
  const MutexLock lock(counts_mutex_);
  stats.rows = counts_.rows;
  stats.memory_bytes = counts_.memory_bytes;
  stats.host_hits = counts_.host_hits;
  stats.host_rows = counts_.host_rows;
  stats.host_memory_bytes = counts_.host_memory_bytes;
}

}  // namespace hotrow::internal
