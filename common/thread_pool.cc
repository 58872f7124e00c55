#include "common/thread_pool.h"

#include <sched.h>

#include <algorithm>

#include "common/cgroup.h"
#include "common/status_macros.h"

namespace hotrow {

size_t AvailableCores() {
  cpu_set_t cores;
  const size_t allowed = sched_getaffinity(0, sizeof cores, &cores) == 0
                             ? CPU_COUNT(&cores)
                             : std::max(1U, std::thread::hardware_concurrency());
  return std::min<uint64_t>(allowed, ReadCgroupLimits().cores);
}

struct ThreadPool::Loop {
  absl::FunctionRef<absl::Status(size_t)> task;
  size_t count;
  size_t started = 0;
  size_t running = 0;
  absl::Status status;
  CondVar idle;
};

ThreadPool::ThreadPool(size_t width) {
  for (size_t i = 1; i < width; ++i) helpers_.emplace_back([this] { Help(); });
}

ThreadPool::~ThreadPool() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    work_arrived_.NotifyAll();
  }
  for (std::thread& helper : helpers_) helper.join();
}

absl::Status ThreadPool::Run(size_t count, absl::FunctionRef<absl::Status(size_t)> task) {
  if (count <= 1 || helpers_.empty()) {
    for (size_t i = 0; i < count; ++i) HOTROW_RETURN_IF_ERROR(task(i));
    return absl::OkStatus();
  }
  Loop loop{task, count};
  const MutexLock lock(mutex_);
  loops_.push_back(&loop);
  for (size_t i = 1; i < std::min(count, width()); ++i) work_arrived_.NotifyOne();
  while (loop.started < loop.count) RunNext(loop);
  while (loop.running > 0) loop.idle.Wait(mutex_);
  return loop.status;
}

absl::Status ThreadPool::RunRanges(size_t count, size_t shortest, size_t longest,
                                   absl::FunctionRef<absl::Status(size_t, size_t)> task) {
  const size_t fewest = (count + longest - 1) / longest;
  const size_t even = (fewest + width() - 1) / width() * width();
  const size_t ranges = std::max(fewest, std::min(count / shortest, even));
  if (ranges <= 1) return count == 0 ? absl::OkStatus() : task(0, count);
  const auto bound = [&](size_t i) { return count / ranges * i + std::min(i, count % ranges); };
  return Run(ranges, [&](size_t i) { return task(bound(i), bound(i + 1)); });
}

void ThreadPool::Help() {
  const MutexLock lock(mutex_);
  while (!stopping_) {
    if (loops_.empty()) {
      work_arrived_.Wait(mutex_);
    } else {
      RunNext(*loops_.front());
    }
  }
}

void ThreadPool::RunNext(Loop& loop) {
  const size_t index = loop.started++;
  if (loop.started == loop.count) loops_.remove(&loop);
  ++loop.running;
  mutex_.Unlock();
  absl::Status status = loop.task(index);
  mutex_.Lock();
  if (!status.ok() && loop.status.ok()) {
    loop.status = std::move(status);
    loop.started = loop.count;
    loops_.remove(&loop);
  }
  if (--loop.running == 0) loop.idle.NotifyOne();
}

}  // namespace hotrow
