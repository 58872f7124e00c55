#include "server/cluster/runtime.h"

#include <random>
#include <thread>

#include "common/logging.h"

namespace hotrow::cluster {
namespace {

class ThreadSignal final : public Signal {
 public:
  void WaitUntil(Mutex& mutex, Time until) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) override {
    condition_.WaitUntil(mutex, Deadline::After(until - Deadline::Clock::now()));
  }
  void NotifyAll() override { condition_.NotifyAll(); }

 private:
  CondVar condition_;
};

class ThreadTask final : public Task {
 public:
  explicit ThreadTask(std::function<void()> work) : thread_(std::move(work)) {}

 private:
  std::jthread thread_;
};

class ThreadRuntime final : public Runtime {
 public:
  Time Now() override { return Deadline::Clock::now(); }
  uint64_t WallClockMicros() override {
    return std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1);
  }
  uint64_t Random() override {
    std::random_device entropy;
    return uint64_t{entropy()} << 32 | entropy();
  }
  std::unique_ptr<Signal> NewSignal() override { return std::make_unique<ThreadSignal>(); }
  std::unique_ptr<Task> Spawn(std::function<void()> work) override {
    return std::make_unique<ThreadTask>(std::move(work));
  }
  void Log(std::string_view line) override { LogInfo(line); }
};

}  // namespace

std::unique_ptr<Runtime> MakeThreadRuntime() { return std::make_unique<ThreadRuntime>(); }

}  // namespace hotrow::cluster
