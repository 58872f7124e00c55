// What tests can ask of the emulated machine, beyond the CUDA runtime. All of it is thread-safe.
//
// Queued work runs only inside runtime calls, on the calling thread, and as little as a seeded
// random schedule lets it. HOTROW_EMULATOR_SEED chooses another schedule. What would be a fault or
// undefined on a GPU prints "emulated GPU fault" and aborts.

#ifndef HOTROW_TESTS_EMULATOR_EMULATOR_H_
#define HOTROW_TESTS_EMULATOR_EMULATOR_H_

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>

namespace hotrow::emulator {

struct Hardware {
  int driver_version = CUDART_VERSION;  // 0: no driver.
  int gpus = 2;
  int compute_capability = 90;                 // Below 75, kernels do not load.
  uint64_t memory_bytes = uint64_t{16} << 30;  // Of all the GPUs together.
  bool launches_fail = false;
  bool has_nccl = true;
  // A real GPU frees memory only when all its work is done, which a paused stream's never is.
  bool frees_hang = false;
};

// Changes the machine until it goes out of scope.
class ScopedHardware {
 public:
  explicit ScopedHardware(const Hardware& hardware);
  ~ScopedHardware();
  ScopedHardware(const ScopedHardware&) = delete;
  ScopedHardware& operator=(const ScopedHardware&) = delete;

 private:
  Hardware before_;
};

struct Usage {
  uint64_t allocations = 0;  // Ever made.
  uint64_t launches = 0;
  uint64_t device_bytes = 0;  // Held now.
  uint64_t pinned_bytes = 0;
};
Usage CurrentUsage();

uint64_t NcclGroups();  // That all ranks have ever started.

// How often the runtime has been asked about an address.
uint64_t PointerQueries();

// What kernels and copies have moved. A kernel is taken to move each sector of 32 bytes once,
// however often it uses it, as if the GPU's L2 held all of that and nothing of earlier kernels.
struct Traffic {
  uint64_t device_bytes = 0;
  uint64_t pinned_bytes = 0;
};
// Of the work that runs during `work`, which must wait for it.
Traffic MeasureTraffic(const std::function<void()>& work);

// The last that the calling thread has made, for a test that must pause one of hotrow's own.
cudaStream_t NewestStream();

// A paused stream runs only through Step, as if it were behind a long kernel.
void Pause(cudaStream_t stream);
void Resume(cudaStream_t stream);

// Runs up to `steps` turns, each a few memory accesses of one thread. Returns whether work is left.
bool Step(cudaStream_t stream, uint64_t steps);

}  // namespace hotrow::emulator

#endif  // HOTROW_TESTS_EMULATOR_EMULATOR_H_
