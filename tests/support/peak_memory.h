#ifndef HOTROW_TESTS_SUPPORT_PEAK_MEMORY_H_
#define HOTROW_TESTS_SUPPORT_PEAK_MEMORY_H_

#include <chrono>
#include <stdexcept>
#include <thread>

#include "tests/support/process.h"

namespace hotrow::test {

// Waits for the process, and returns its highest resident size up to 2 ms before its end. The
// figure that wait4 gives would include the size of this process when it started the other.
inline size_t PeakBytesUntilExit(Process& process) {
  size_t peak = 0;
  while (process.Running()) {
    try {
      peak = process.StatusBytes("VmHWM");
    } catch (const std::runtime_error&) {
      if (peak == 0) throw;  // Otherwise it has just ended.
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return peak;
}

}  // namespace hotrow::test

#endif  // HOTROW_TESTS_SUPPORT_PEAK_MEMORY_H_
