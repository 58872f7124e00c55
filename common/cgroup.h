// The limits that a container, or a unit of systemd, puts on this process.

#ifndef HOTROW_COMMON_CGROUP_H_
#define HOTROW_COMMON_CGROUP_H_

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace hotrow {

struct CgroupLimits {
  static constexpr uint64_t kNone = std::numeric_limits<uint64_t>::max();

  uint64_t cores = kNone;  // The CPU quota, rounded up.
  uint64_t memory_bytes = kNone;
};

// The tightest of this process's cgroups and their ancestors, of version 1 or 2. `process` is the
// folder that has its files `cgroup` and `mountinfo`.
CgroupLimits ReadCgroupLimits(const std::string& process = "/proc/self");

// 1 GiB, or half of the limit if that is less.
uint64_t DefaultBudgetWithin(const CgroupLimits& limits);

// Fails if a process that filled a budget of host memory would be killed for it. `what` reads like
// "the memory budget".
absl::Status CheckBudgetFits(std::string_view what, uint64_t bytes,
                             const CgroupLimits& limits = ReadCgroupLimits());

}  // namespace hotrow

#endif  // HOTROW_COMMON_CGROUP_H_
