#include "tests/emulator/address_space.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "tests/emulator/fault.h"

namespace hotrow::emulator {
namespace {

// After each allocation, so that a near miss does not land in the next.
constexpr size_t kGapBytes = 1 << 20;
constexpr int kMapFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
constexpr unsigned char kPoison = 0xff;

}  // namespace

void* AddressSpace::Allocate(size_t bytes, cudaMemoryType type, int device) {
  void* const address = mmap(nullptr, bytes + kGapBytes, PROT_NONE, kMapFlags, -1, 0);
  if (address == MAP_FAILED) return nullptr;
  const bool hidden = type == cudaMemoryTypeDevice;
  void* const data = mmap(hidden ? nullptr : address, bytes, PROT_READ | PROT_WRITE,
                          hidden ? kMapFlags : kMapFlags | MAP_FIXED, -1, 0);
  if (data == MAP_FAILED) return nullptr;
  if (!hidden) std::memset(data, kPoison, bytes);

  const Bytes contents = {static_cast<unsigned char*>(data), hidden ? kPoison : uint8_t{0}};
  const Allocation allocation = {reinterpret_cast<uintptr_t>(address), bytes, type, device,
                                 contents};
  allocations_.insert(
      std::find_if(allocations_.begin(), allocations_.end(),
                   [&](const Allocation& other) { return other.address > allocation.address; }),
      allocation);
  return address;
}

void AddressSpace::Free(void* address) {
  const Allocation* const allocation = Find(address);
  if (allocation == nullptr || allocation->address != reinterpret_cast<uintptr_t>(address)) {
    Fault("freeing memory that is not an allocation");
  }
  if (allocation->contents.data == address) {
    if (mmap(address, allocation->bytes, PROT_NONE, kMapFlags | MAP_FIXED, -1, 0) == MAP_FAILED) {
      Fault("the host would not take memory back");
    }
  } else {
    munmap(allocation->contents.data, allocation->bytes);
  }
  allocations_.erase(allocations_.begin() + (allocation - allocations_.data()));
}

const AddressSpace::Allocation* AddressSpace::Find(const void* pointer) const {
  if (allocations_.empty()) return nullptr;
  // A search without branches: this runs for every access of every kernel, in no useful order.
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  const Allocation* last_below = allocations_.data();
  for (size_t count = allocations_.size(); count > 1; count -= count / 2) {
    last_below += last_below[count / 2].address <= address ? count / 2 : 0;
  }
  return address - last_below->address < last_below->bytes ? last_below : nullptr;
}

Bytes AddressSpace::Translate(const void* address, size_t bytes, int device, Sectors* used) const {
  const Allocation* const allocation = Find(address);
  if (allocation == nullptr) Fault("access out of bounds, or to freed or pageable memory");
  const size_t offset = reinterpret_cast<uintptr_t>(address) - allocation->address;
  if (bytes > allocation->bytes - offset) Fault("access out of bounds");
  if (allocation->type == cudaMemoryTypeDevice && allocation->device != device) {
    Fault("access to the memory of another GPU");
  }
  if (traffic_ != nullptr) {
    constexpr uintptr_t kSectorBytes = 32;
    uint64_t& moved =
        allocation->type == cudaMemoryTypeDevice ? traffic_->device_bytes : traffic_->pinned_bytes;
    const uintptr_t begin = allocation->address + offset;
    for (uintptr_t sector = begin / kSectorBytes; sector * kSectorBytes < begin + bytes; ++sector) {
      if (used == nullptr || used->insert(sector).second) moved += kSectorBytes;
    }
  }
  return {allocation->contents.data + offset, allocation->contents.mask};
}

uint64_t AddressSpace::BytesOf(cudaMemoryType type) const {
  uint64_t total = 0;
  for (const Allocation& allocation : allocations_) {
    if (allocation.type == type) total += allocation.bytes;
  }
  return total;
}

}  // namespace hotrow::emulator
