#ifndef HOTROW_TESTS_EMULATOR_ADDRESS_SPACE_H_
#define HOTROW_TESTS_EMULATOR_ADDRESS_SPACE_H_

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <unordered_set>
#include <vector>

#include "tests/emulator/emulator.h"
#include "tests/emulator/kernel_support.h"

namespace hotrow::emulator {

inline void CopyBytes(Bytes to, Bytes from, size_t bytes) {
  const unsigned char mask = to.mask ^ from.mask;
  for (size_t i = 0; i < bytes; ++i) to.data[i] = from.data[i] ^ mask;
}

// The memory that kernels can reach. All of it starts with every bit set, which is a NaN.
//
// A device address lies in pages that no code may touch, so the host, or a kernel with a bare
// pointer, gets a segmentation fault. The bytes are kept elsewhere, inverted, so that poison costs
// no memory until it is written. Addresses are never used twice. Not thread-safe.
class AddressSpace {
 public:
  struct Allocation {
    uintptr_t address;
    size_t bytes;
    cudaMemoryType type;
    int device;
    Bytes contents;
  };

  void* Allocate(size_t bytes, cudaMemoryType type, int device);  // Null if the host refuses.
  void Free(void* address);

  // The allocation that holds `address`, or null.
  const Allocation* Find(const void* address) const;

  // Faults unless the range lies in one allocation that GPU `device` can reach. Its sectors count
  // as traffic, unless they are among those that a kernel has `used` already.
  using Sectors = std::unordered_set<uintptr_t>;
  Bytes Translate(const void* address, size_t bytes, int device, Sectors* used = nullptr) const;
  void CountTrafficIn(Traffic* traffic) { traffic_ = traffic; }

  uint64_t BytesOf(cudaMemoryType type) const;

 private:
  std::vector<Allocation> allocations_;  // By address.
  Traffic* traffic_ = nullptr;
};

}  // namespace hotrow::emulator

#endif  // HOTROW_TESTS_EMULATOR_ADDRESS_SPACE_H_
