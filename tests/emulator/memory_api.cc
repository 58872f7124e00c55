// The runtime's calls that allocate and copy.

#include <cuda_runtime_api.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "tests/emulator/fault.h"
#include "tests/emulator/machine.h"

namespace hotrow::emulator {
namespace {

cudaError_t AllocateAs(cudaMemoryType type, void** pointer, size_t bytes) {
  const Call call;
  if (const cudaError_t error = call.CheckUnsafeCall()) return error;
  if (type == cudaMemoryTypeDevice &&
      call->memory.BytesOf(type) + bytes > call->hardware.memory_bytes) {
    return Call::Fail(cudaErrorMemoryAllocation);
  }
  ++call->allocations;
  *pointer = bytes == 0 ? nullptr : call->memory.Allocate(bytes, type, Call::device());
  return bytes != 0 && *pointer == nullptr ? Call::Fail(cudaErrorMemoryAllocation) : cudaSuccess;
}

// CUDA promises no wait here, so work that is still queued faults if it uses the memory.
cudaError_t FreeAllocation(void* pointer) {
  const Call call;
  if (const cudaError_t error = call.CheckUnsafeCall()) return error;
  if (call->hardware.frees_hang) Fault("memory was freed while the GPU waits for another rank");
  if (pointer != nullptr) call->memory.Free(pointer);
  return cudaSuccess;
}

int AddressRangeOf(uintptr_t* first, size_t* bytes, uintptr_t address) {
  const Call call;
  ++call->pointer_queries;
  const auto* const allocation = call->memory.Find(reinterpret_cast<const void*>(address));
  if (allocation == nullptr) return 1;
  *first = allocation->address;
  *bytes = allocation->bytes;
  return 0;
}

// Work that calls `move(offset, bytes)` for one part of a range at each turn.
template <typename Move>
Work InParts(size_t bytes, Move move) {
  const size_t part = std::max<size_t>(256, bytes / 64);
  return [=, move = std::move(move), done = size_t{0}]() mutable {
    const size_t now = std::min(part, bytes - done);
    if (now > 0) move(done, now);
    done += now;
    return done == bytes;
  };
}

}  // namespace
}  // namespace hotrow::emulator

namespace emu = hotrow::emulator;

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  return emu::AllocateAs(cudaMemoryTypeDevice, pointer, bytes);
}

cudaError_t cudaMallocManaged(void** pointer, size_t bytes) {
  return emu::AllocateAs(cudaMemoryTypeManaged, pointer, bytes);
}

cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned /*flags*/) {
  return emu::AllocateAs(cudaMemoryTypeHost, pointer, bytes);
}

cudaError_t cudaFree(void* pointer) { return emu::FreeAllocation(pointer); }

cudaError_t cudaFreeHost(void* pointer) { return emu::FreeAllocation(pointer); }

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  const emu::Call call;
  ++call->pointer_queries;
  const auto* const allocation = call->memory.Find(pointer);
  *attributes = allocation != nullptr ? cudaPointerAttributes{allocation->type, allocation->device}
                                      : cudaPointerAttributes{cudaMemoryTypeUnregistered, -1};
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/,
                                             void* /*result*/) {
  const bool is_known = std::string_view(name) == "cuMemGetAddressRange";
  *function = is_known ? reinterpret_cast<void*>(emu::AddressRangeOf) : nullptr;
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  emu::Call call;
  const emu::AddressSpace* const memory = &call->memory;
  const int device = call.QueueOf(stream)->device;
  call.Enqueue(stream, emu::InParts(bytes, [=](size_t offset, size_t count) {
                 const emu::Bytes at =
                     memory->Translate(static_cast<char*>(to) + offset, count, device);
                 std::fill_n(at.data, count, value ^ at.mask);
               }));
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  emu::Call call;
  const emu::AddressSpace* const memory = &call->memory;
  const int device = call.QueueOf(stream)->device;
  const auto* const target = memory->Find(to);
  const auto* const source = memory->Find(from);
  const auto* const host = kind == cudaMemcpyHostToDevice ? source : target;
  if (kind != cudaMemcpyDefault && host != nullptr && host->type == cudaMemoryTypeDevice) {
    emu::Fault("copy of the wrong kind");
  }
  const bool to_pageable = target == nullptr && kind != cudaMemcpyHostToDevice;
  const bool from_pageable = source == nullptr && kind != cudaMemcpyDeviceToHost;

  const auto locate = [=](const void* base, size_t offset, size_t count, bool pageable) {
    auto* const address = static_cast<unsigned char*>(const_cast<void*>(base)) + offset;
    return pageable ? emu::Bytes{address, 0} : memory->Translate(address, count, device);
  };
  const emu::Point end =
      call.Enqueue(stream, emu::InParts(bytes, [=](size_t offset, size_t count) {
                     emu::CopyBytes(locate(to, offset, count, to_pageable),
                                    locate(from, offset, count, from_pageable), count);
                   }));
  // Pinned memory is used when the stream gets there. For pageable memory the call waits for that.
  if (to_pageable || from_pageable) call.Await(end);
  return cudaSuccess;
}
