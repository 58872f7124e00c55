#ifndef HOTROW_SERVER_CLUSTER_RUNTIME_H_
#define HOTROW_SERVER_CLUSTER_RUNTIME_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

#include "common/mutex.h"

namespace hotrow::cluster {

// On a monotonic clock. Those of two nodes cannot be compared, but run at nearly the same rate.
using Time = Deadline::Clock::time_point;
using Duration = Deadline::Clock::duration;

// A condition variable. Waits may end for no reason.
class Signal {
 public:
  virtual ~Signal() = default;
  virtual void WaitUntil(Mutex& mutex, Time until) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) = 0;
  virtual void NotifyAll() = 0;
};

// A thread. Destroying it waits for its end.
class Task {
 public:
  virtual ~Task() = default;
};

// Time, threads and chance, which the protocol takes from nowhere else, so that a simulation can
// run it. That runs one task at a time, so none may hold a Mutex while it waits for anything but a
// Signal. Thread-safe.
class Runtime {
 public:
  virtual ~Runtime() = default;

  virtual Time Now() = 0;
  // Since 1970. It may be wrong.
  virtual uint64_t WallClockMicros() = 0;
  virtual uint64_t Random() = 0;
  virtual std::unique_ptr<Signal> NewSignal() = 0;
  virtual std::unique_ptr<Task> Spawn(std::function<void()> work) = 0;
  virtual void Log(std::string_view line) = 0;
};

std::unique_ptr<Runtime> MakeThreadRuntime();

}  // namespace hotrow::cluster

#endif  // HOTROW_SERVER_CLUSTER_RUNTIME_H_
