// What the kernel tells of the processes of a test.

#ifndef HOTROW_TESTS_SUPPORT_PROCESS_ACTIVITY_H_
#define HOTROW_TESTS_SUPPORT_PROCESS_ACTIVITY_H_

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <iterator>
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

// Those that its main thread has started.
inline std::vector<pid_t> ChildrenOf(pid_t pid) {
  const std::string id = std::to_string(pid);
  std::ifstream list("/proc/" + id + "/task/" + id + "/children");
  return {std::istream_iterator<pid_t>(list), std::istream_iterator<pid_t>()};
}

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

// The letter that `ps` shows for a folder of /proc, or 0 if its thread is gone.
inline char StateOfThread(const std::filesystem::path& folder) {
  const UniqueFd file(open((folder / "stat").c_str(), O_RDONLY | O_CLOEXEC));
  char buffer[64];  // For "ID (NAME) STATE", where the name may have any 15 characters.
  const std::string_view stat(buffer,
                              std::max<ssize_t>(read(file.get(), buffer, sizeof buffer), 0));
  const std::string_view rest = stat.substr(std::min(stat.rfind(')'), stat.size()));
  return rest.size() > 2 ? rest[2] : '\0';
}

inline bool IsStopped(pid_t pid) { return StateOfThread("/proc/" + std::to_string(pid)) == 'T'; }

// Whether one of its threads, other than the caller, runs or waits for a core or a disk.
inline bool HasWorkInHand(pid_t pid) {
  const std::string caller = std::to_string(gettid());
  std::error_code gone;
  for (std::filesystem::directory_iterator thread("/proc/" + std::to_string(pid) + "/task", gone);
       !gone && thread != std::filesystem::directory_iterator(); thread.increment(gone)) {
    if (thread->path().filename() == caller) continue;
    const char state = StateOfThread(thread->path());
    if (state == 'R' || state == 'D') return true;
  }
  return false;
}

}  // namespace hotrow::test

#endif  // HOTROW_TESTS_SUPPORT_PROCESS_ACTIVITY_H_
