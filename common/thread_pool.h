#ifndef HOTROW_COMMON_THREAD_POOL_H_
#define HOTROW_COMMON_THREAD_POOL_H_

#include <list>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "common/mutex.h"

namespace hotrow {

// Cores that this process may run on, or as many as its cgroup's quota pays for. It reads files.
size_t AvailableCores();

// Threads that help callers through loops. The caller always works too, so a loop never waits for
// a helper that is busy with another caller's, and loops may nest. Thread-safe.
class ThreadPool {
 public:
  // `width` counts the caller: 1 means no helpers.
  explicit ThreadPool(size_t width);
  ~ThreadPool();

  size_t width() const { return helpers_.size() + 1; }

  // Calls task(0) to task(count - 1), and returns the first error, after which no more start.
  absl::Status Run(size_t count, absl::FunctionRef<absl::Status(size_t)> task);

  // Calls task(begin, end) on equal ranges that cover [0, count), none longer than `longest`. It
  // makes more of them to occupy every thread, as long as they stay `shortest` long.
  absl::Status RunRanges(size_t count, size_t shortest, size_t longest,
                         absl::FunctionRef<absl::Status(size_t, size_t)> task);

 private:
  struct Loop;

  void Help();
  void RunNext(Loop& loop) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Mutex mutex_;
  CondVar work_arrived_;
  std::list<Loop*> loops_ ABSL_GUARDED_BY(mutex_);  // Those with tasks not yet started.
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::thread> helpers_;
};

}  // namespace hotrow

#endif  // HOTROW_COMMON_THREAD_POOL_H_
