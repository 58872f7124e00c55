#include "client/cuda/train/cache/side_stream.h"

#include "client/cuda/train/cache/index_kernels.h"
#include "common/status_macros.h"

namespace hotrow::gpu::train {
namespace {

Deadline UntilInterrupted() { return Deadline::After(Deadline::Clock::duration::max()); }

}  // namespace

absl::Status SideStream::Open(uint32_t size_count) {
  size_count_ = size_count;
  HOTROW_RETURN_IF_ERROR(end_.Create());
  HOTROW_RETURN_IF_ERROR(totals_.ReserveZeroed(1, get()));
  HOTROW_RETURN_IF_ERROR(by_size_.ReserveZeroed(size_t{2} * size_count, get()));
  HOTROW_RETURN_IF_ERROR(reported_totals_.Reserve(1));
  HOTROW_RETURN_IF_ERROR(reported_by_size_.Reserve(size_t{2} * size_count));
  return RestartTally();
}

absl::Status SideStream::CopyBytes(void* to, const void* from, size_t bytes) {
  return failure_.ok() ? Check(device_.Copy(to, from, bytes, get(), UntilInterrupted())) : failure_;
}

absl::Status SideStream::Wait() {
  HOTROW_RETURN_IF_ERROR(Check(end_.Record(get())));
  return Check(end_.Wait(UntilInterrupted()));
}

absl::Status SideStream::RestartTally() {
  return Run(
      ReportTally{tally(), {reported_totals_.data(), reported_by_size_.data()}, size_count_});
}

absl::StatusOr<SideStream::Counted> SideStream::Count() {
  HOTROW_RETURN_IF_ERROR(RestartTally());
  HOTROW_RETURN_IF_ERROR(Wait());
  const uint32_t* const by_size = reported_by_size_.data();
  return Counted{*reported_totals_.data(),
                 {{by_size, size_count_}, {by_size + size_count_, size_count_}}};
}

}  // namespace hotrow::gpu::train
