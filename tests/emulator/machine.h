#ifndef HOTROW_TESTS_EMULATOR_MACHINE_H_
#define HOTROW_TESTS_EMULATOR_MACHINE_H_

#include <cuda_runtime_api.h>

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "tests/emulator/address_space.h"
#include "tests/emulator/emulator.h"
#include "tests/emulator/random.h"
#include "tests/emulator/scheduler.h"

struct CUstream_st {
  std::shared_ptr<hotrow::emulator::Queue> queue;
};

struct CUevent_st {
  int device;
  hotrow::emulator::Point point;
  bool captured = false;  // It was last recorded in a capture, and so stands for no real work.
};

struct CUgraph_st {
  std::vector<hotrow::emulator::Work> nodes;  // Not yet begun. A launch runs copies.
  std::vector<std::shared_ptr<CUuserObject_st>> objects;
};

namespace hotrow::emulator {

// A stream's capture into a CUDA graph.
struct Capture {
  cudaStreamCaptureMode mode;
  bool invalidated = false;
  std::unique_ptr<CUgraph_st> graph = std::make_unique<CUgraph_st>();
};

// The emulated GPUs. There is one Machine, as the CUDA runtime is one to a process.
struct Machine {
  explicit Machine(uint64_t seed) : random(seed) {}

  std::mutex mutex;  // Guards all of it, and is held while kernels run.
  Hardware hardware;
  uint64_t allocations = 0;
  uint64_t launches = 0;
  uint64_t pointer_queries = 0;
  Random random;
  uint64_t nccl_groups = 0;
  AddressSpace memory;
  Scheduler scheduler{random};
  std::map<int, std::shared_ptr<Queue>> default_queues;  // By GPU.
  std::map<cudaStream_t, Capture> captures;
  std::map<int, std::set<const void*>> loaded_kernels;  // By GPU.
};

// The machine, locked for the length of one runtime call.
class Call {
 public:
  Call();

  Machine* operator->() const { return &machine_; }

  // The calling thread's current GPU.
  static int& device();
  // Keeps an error for the calling thread's cudaGetLastError, and returns it.
  static cudaError_t Fail(cudaError_t error);

  // Runs a function of the application's, which faults if it calls the runtime.
  static void CallBack(cudaHostFn_t function, void* data);

  // For the calls that CUDA forbids to all but relaxed threads while any stream is captured in
  // global mode: those that allocate, free or wait. Such a call fails, and ruins the capture.
  cudaError_t CheckUnsafeCall() const;

  // Null stands for the current GPU's default stream.
  std::shared_ptr<Queue> QueueOf(cudaStream_t stream);

  // Queues work. Sometimes it starts at once, but mostly not until somebody waits.
  Point Enqueue(cudaStream_t stream, Work work, Point after = {});

  // Runs the GPUs for a random while, and returns whether `point` has been reached.
  bool Poll(const Point& point);
  // Lets other host threads in while it waits.
  void Await(const Point& point);

 private:
  Machine& machine_;
  std::unique_lock<std::mutex> lock_;
};

}  // namespace hotrow::emulator

#endif  // HOTROW_TESTS_EMULATOR_MACHINE_H_
