#ifndef HOTROW_TESTS_SIMULATION_SCHEDULER_H_
#define HOTROW_TESTS_SIMULATION_SCHEDULER_H_

#include <functional>
#include <memory>
#include <queue>
#include <random>
#include <string>
#include <vector>

#include "server/cluster/runtime.h"

namespace hotrow::simulation {

using cluster::Duration;
using cluster::Time;
using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

class Process;
struct Fiber;

// Runs fibers one at a time on a clock that jumps to the next event. All chance comes from the
// seed.
class Scheduler {
 public:
  Scheduler(uint64_t seed, bool traces) : random_(seed), traces_(traces) {}

  Time now() const { return now_; }
  uint64_t Random() { return random_(); }
  size_t Below(size_t bound) { return Random() % bound; }
  bool Chance(double p) { return static_cast<double>(Random() >> 11) * 0x1p-53 < p; }
  Duration Between(Duration least, Duration most) {
    return least + Duration(Below((most - least).count() + 1));
  }

  // Prints a line, if the run is being traced.
  void Trace(std::string_view who, std::string_view line) const;

  // A null `process` is never paused.
  void Start(std::shared_ptr<Process> process, std::function<void()> work);
  // Runs until no fiber is left.
  void Run();

  // From a fiber. Suspend returns at `until`, or sooner if the ticket is given to Wake.
  struct Ticket {
    Fiber* fiber;
    uint64_t number;
  };
  Ticket NextTicket() const;
  void Suspend(Time until);
  void Sleep(Duration duration) { Suspend(now_ + duration); }
  void Wake(Ticket ticket);

 private:
  struct Event {
    Time when;
    uint64_t order;
    Ticket ticket;

    bool operator<(const Event& other) const {
      return std::pair(when, order) > std::pair(other.when, other.order);
    }
  };

  std::mt19937_64 random_;
  const bool traces_;
  Time now_;
  std::priority_queue<Event> events_;
  Fiber* running_ = nullptr;
};

// Something that happens once.
class Latch {
 public:
  explicit Latch(Scheduler& scheduler) : scheduler_(scheduler) {}

  void Open();
  // Returns whether it is open.
  bool WaitUntil(Time until);

 private:
  Scheduler& scheduler_;
  bool open_ = false;
  std::vector<Scheduler::Ticket> waiters_;
};

// One run of one program, with a clock of its own. When it is killed its fibers go on until they
// are told to stop, but nothing that they do reaches the network or the disk.
class Process final : public cluster::Runtime, public std::enable_shared_from_this<Process> {
 public:
  Process(Scheduler& scheduler, std::string name);

  Time Now() override;
  uint64_t WallClockMicros() override { return scheduler_.now().time_since_epoch() / 1us; }
  uint64_t Random() override { return scheduler_.Random(); }
  std::unique_ptr<cluster::Signal> NewSignal() override;
  std::unique_ptr<cluster::Task> Spawn(std::function<void()> work) override;
  void Log(std::string_view line) override;

  // The scheduler's time when this clock shows `local`.
  Time WhenItShows(Time local) const;
  Scheduler& scheduler() const { return scheduler_; }

  bool dead = false;
  Time paused_until;

 private:
  Scheduler& scheduler_;
  const std::string name_;
  const Duration offset_;
  const double rate_;
};

}  // namespace hotrow::simulation

#endif  // HOTROW_TESTS_SIMULATION_SCHEDULER_H_
