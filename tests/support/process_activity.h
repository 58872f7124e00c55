// What the kernel tells of the processes of a test.

#ifndef HOTROW_TESTS_SUPPORT_PROCESS_ACTIVITY_H_
#define HOTROW_TESTS_SUPPORT_PROCESS_ACTIVITY_H_

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <ctime>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/mutex.h"
#include "common/unique_fd.h"

namespace hotrow::test {

// The children that a Process stands for, some of which may have ended. Thread-safe.
class StartedProcesses {
 public:
  static void Add(pid_t pid) {
    const MutexLock lock(mutex_);
    pids_.push_back(pid);
  }
  static void Remove(pid_t pid) {
    const MutexLock lock(mutex_);
    std::erase(pids_, pid);
  }
  static std::vector<pid_t> All() {
    const MutexLock lock(mutex_);
    return pids_;
  }

 private:
  static inline Mutex mutex_;
  static inline std::vector<pid_t> pids_ ABSL_GUARDED_BY(mutex_);
};

inline std::optional<std::chrono::nanoseconds> ReadCpuClock(clockid_t clock) {
  timespec used{};
  if (clock_gettime(clock, &used) != 0) return std::nullopt;
  return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
}

// Of all its threads so far. Nothing if it is gone.
inline std::optional<std::chrono::nanoseconds> CpuTimeOfProcess(pid_t pid) {
  clockid_t clock{};
  return clock_getcpuclockid(pid, &clock) == 0 ? ReadCpuClock(clock) : std::nullopt;
}

// Whether one of its threads, other than the caller, runs or waits for a core or a disk.
inline bool HasWorkInHand(pid_t pid) {
  const std::string caller = std::to_string(gettid());
  std::error_code gone;
  for (std::filesystem::directory_iterator thread("/proc/" + std::to_string(pid) + "/task", gone);
       !gone && thread != std::filesystem::directory_iterator(); thread.increment(gone)) {
    if (thread->path().filename() == caller) continue;
    const UniqueFd file(open((thread->path() / "stat").c_str(), O_RDONLY | O_CLOEXEC));
    char buffer[64];  // For "ID (NAME) STATE", where the name may have any 15 characters.
    const std::string_view stat(buffer,
                                std::max<ssize_t>(read(file.get(), buffer, sizeof buffer), 0));
    const std::string_view rest = stat.substr(std::min(stat.rfind(')'), stat.size()));
    if (rest.starts_with(") R") || rest.starts_with(") D")) return true;
  }
  return false;
}

}  // namespace hotrow::test

#endif  // HOTROW_TESTS_SUPPORT_PROCESS_ACTIVITY_H_
