#include "server/storage/parallel_reads.h"

#include "common/status_macros.h"
#include "hotrow/size.h"

namespace hotrow::storage {

ParallelReads::ParallelReads(bool use_io_uring, uint64_t memory_bytes)
    : allowance_(kMiB + memory_bytes / 64), rings_to_make_(4 + AvailableCores()) {
  constexpr size_t kSleepingReaders = 32;
  std::unique_ptr<ReadRing> ring = use_io_uring ? ReadRing::Create() : nullptr;
  if (ring != nullptr) {
    idle_rings_.push_back(std::move(ring));
  } else {
    threads_ = std::make_unique<ThreadPool>(kSleepingReaders);
  }
}

absl::Status ParallelReads::Run(const Lookups& lookups, Deadline deadline) {
  const size_t count = lookups.count;
  const auto lookup_in_time = [&](size_t i) {
    if (!deadline.expired()) return lookups.run(i);
    return absl::DeadlineExceededError("the deadline passed while reading rows from the SSD");
  };
  if (threads_ != nullptr) return threads_->Run(count, lookup_in_time);

  // With every ring taken the device is busy enough, and waiting for one would be waiting for the
  // disk on another request's behalf.
  std::unique_ptr<ReadRing> ring = count > 1 ? TakeRing() : nullptr;
  if (ring == nullptr) {
    for (size_t i = 0; i < count; ++i) HOTROW_RETURN_IF_ERROR(lookup_in_time(i));
    return absl::OkStatus();
  }
  absl::Status status = ring->Run({count, lookup_in_time, lookups.finish}, allowance_);
  const MutexLock lock(mutex_);
  idle_rings_.push_back(std::move(ring));
  return status;
}

std::unique_ptr<ReadRing> ParallelReads::TakeRing() {
  const MutexLock lock(mutex_);
  if (idle_rings_.empty()) {
    if (rings_to_make_ == 0) return nullptr;
    --rings_to_make_;
    return ReadRing::Create();
  }
  std::unique_ptr<ReadRing> ring = std::move(idle_rings_.back());
  idle_rings_.pop_back();
  return ring;
}

}  // namespace hotrow::storage
