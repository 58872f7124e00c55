#include "tests/emulator/machine.h"

#include <cstdlib>
#include <thread>
#include <utility>

#include "tests/emulator/fault.h"

namespace hotrow::emulator {
namespace {

thread_local bool in_callback = false;
thread_local int current_device = 0;
thread_local cudaError_t last_error = cudaSuccess;

Machine& TheMachine() {
  // Never destroyed: caches in static objects may outlive any order of destruction.
  static Machine* const machine = [] {
    const char* const seed = std::getenv("HOTROW_EMULATOR_SEED");
    return new Machine(seed != nullptr ? std::strtoull(seed, nullptr, 10) : 1);
  }();
  return *machine;
}

// Made before any thread is, since ThreadSanitizer is not shown the guard of the variable above.
[[maybe_unused]] const Machine& machine_from_the_start = TheMachine();

}  // namespace

Call::Call() : machine_(TheMachine()), lock_(machine_.mutex, std::defer_lock) {
  if (in_callback) Fault("a callback called the runtime");
  lock_.lock();
}

void Call::CallBack(cudaHostFn_t function, void* data) {
  in_callback = true;
  function(data);
  in_callback = false;
}

int& Call::device() { return current_device; }

cudaError_t Call::Fail(cudaError_t error) { return last_error = error; }

std::shared_ptr<Queue> Call::QueueOf(cudaStream_t stream) {
  if (stream != nullptr) return stream->queue;
  std::shared_ptr<Queue>& queue = machine_.default_queues[device()];
  if (queue == nullptr) {
    queue = std::make_shared<Queue>(Queue{.device = device(), .kind = Queue::Kind::kDefault});
  }
  return queue;
}

Point Call::Enqueue(cudaStream_t stream, Work work, Point after) {
  if (const auto capture = machine_.captures.find(stream); capture != machine_.captures.end()) {
    capture->second.graph->nodes.push_back(std::move(work));
    return {};
  }
  Point end = machine_.scheduler.Enqueue(QueueOf(stream), std::move(work), std::move(after));
  if (machine_.random.Below(8) == 0) machine_.scheduler.Advance(machine_.random.AnyScale(12), end);
  return end;
}

bool Call::Poll(const Point& point) {
  machine_.scheduler.Advance(machine_.random.AnyScale(17), point);
  return point.reached();
}

void Call::Await(const Point& point) {
  while (!Poll(point)) {
    lock_.unlock();
    std::this_thread::yield();
    lock_.lock();
  }
}

ScopedHardware::ScopedHardware(const Hardware& hardware)
    : before_(std::exchange(Call()->hardware, hardware)) {}

ScopedHardware::~ScopedHardware() { Call()->hardware = before_; }

Usage CurrentUsage() {
  const Call call;
  return {call->allocations, call->launches, call->memory.BytesOf(cudaMemoryTypeDevice),
          call->memory.BytesOf(cudaMemoryTypeHost)};
}

uint64_t NcclGroups() { return Call()->nccl_groups; }

uint64_t PointerQueries() { return Call()->pointer_queries; }

Traffic MeasureTraffic(const std::function<void()>& work) {
  static Traffic traffic;  // It outlives a `work` that throws.
  Call()->memory.CountTrafficIn(&(traffic = {}));
  work();
  Call()->memory.CountTrafficIn(nullptr);
  return traffic;
}

void Pause(cudaStream_t stream) { Call().QueueOf(stream)->paused = true; }

void Resume(cudaStream_t stream) { Call().QueueOf(stream)->paused = false; }

bool Step(cudaStream_t stream, uint64_t steps) {
  Call call;
  const std::shared_ptr<Queue> queue = call.QueueOf(stream);
  while (steps > 0 && Scheduler::Step(*queue)) --steps;
  return !queue->pending.empty();
}

}  // namespace hotrow::emulator

cudaError_t cudaGetLastError() { return std::exchange(hotrow::emulator::last_error, cudaSuccess); }
