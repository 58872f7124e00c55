// The emulator's half of client/cuda/kernel_support.cuh, and the CUDA built-ins that kernels use.
// Every access to global memory is checked, and is a point at which another thread may run.

#ifndef HOTROW_TESTS_EMULATOR_KERNEL_SUPPORT_H_
#define HOTROW_TESTS_EMULATOR_KERNEL_SUPPORT_H_

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#define HOTROW_KERNEL void
#define HOTROW_LARGE_KERNEL(blocks) void
#define __device__
#define __forceinline__ inline
#define __grid_constant__

struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(8) uint2 {
  uint32_t x, y;
};
struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};
struct alignas(16) ulonglong2 {
  uint64_t x, y;
};

namespace hotrow::emulator {

struct Index {
  uint32_t x;
};

// Where the bytes at a device address are kept, each XORed with `mask`.
struct Bytes {
  unsigned char* data;
  unsigned char mask;
};

// These are for the running kernel thread, and all may let others run first.
Bytes Access(const void* address, size_t bytes, size_t alignment);
void* SharedMemory(size_t bytes);
void BlockBarrier();
bool BlockVote(bool vote);  // A barrier that tells whether any thread voted for it.
const uint32_t* WarpExchange(uint32_t lanes, uint32_t value);  // Gives every lane's value.

template <typename T>
T Decode(Bytes at) {
  unsigned char plain[sizeof(T)];
  for (size_t i = 0; i < sizeof(T); ++i) plain[i] = at.data[i] ^ at.mask;
  T value;
  std::memcpy(&value, plain, sizeof(T));
  return value;
}

template <typename T>
void Encode(Bytes at, const T& value) {
  unsigned char plain[sizeof(T)];
  std::memcpy(plain, &value, sizeof(T));
  for (size_t i = 0; i < sizeof(T); ++i) at.data[i] = plain[i] ^ at.mask;
}

}  // namespace hotrow::emulator

// Of the running thread. Only one runs at a time.
inline hotrow::emulator::Index threadIdx;
inline hotrow::emulator::Index blockIdx;

inline int __popc(uint32_t bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline void __syncthreads() { hotrow::emulator::BlockBarrier(); }
inline int __syncthreads_or(bool vote) { return hotrow::emulator::BlockVote(vote) ? 1 : 0; }

inline uint32_t __ballot_sync(uint32_t lanes, bool vote) {
  const uint32_t* const votes = hotrow::emulator::WarpExchange(lanes, vote ? 1 : 0);
  uint32_t result = 0;
  for (uint32_t lane = 0; lane < 32; ++lane) result |= votes[lane] << lane;
  return result;
}

inline void __syncwarp() { hotrow::emulator::WarpExchange(UINT32_MAX, 0); }

inline bool __any_sync(uint32_t lanes, bool vote) { return __ballot_sync(lanes, vote) != 0; }

template <typename T>
T __shfl_sync(uint32_t lanes, T value, uint32_t from_lane) {
  static_assert(sizeof(T) == sizeof(uint32_t));
  const uint32_t* const values =
      hotrow::emulator::WarpExchange(lanes, __builtin_bit_cast(uint32_t, value));
  return __builtin_bit_cast(T, values[from_lane % 32]);
}

namespace hotrow::gpu {

template <typename T>
T& Shared() {
  return *static_cast<T*>(emulator::SharedMemory(sizeof(T)));
}

template <typename T>
T Load(const T* from) {
  return emulator::Decode<T>(emulator::Access(from, sizeof(T), alignof(T)));
}

template <typename T>
void Store(T* to, T value) {
  emulator::Encode(emulator::Access(to, sizeof(T), alignof(T)), value);
}

// Memory is sequentially consistent here, so all orderings are alike.

template <typename T>
T LoadPastL1(const T* from) {
  return Load(from);
}

template <typename T>
T LoadStreaming(const T* from) {
  return Load(from);
}

template <typename T>
void StoreStreaming(T* to, T value) {
  Store(to, value);
}

inline void PrefetchToL2(const void* address) { emulator::Access(address, 1, 1); }

template <typename T>
T LoadRelaxed(const T* from) {
  return Load(from);
}

template <typename T>
void StoreRelaxed(T* to, T value) {
  Store(to, value);
}

inline void StoreForHost(uint32_t* to, uint32_t value) { Store(to, value); }

inline void FenceGpu() {}
inline void FenceSystem() {}

inline uint64_t LoadAcquire(const uint64_t* from) { return Load(from); }

template <typename T>
T AddRelaxed(T* to, std::type_identity_t<T> value) {
  const emulator::Bytes at = emulator::Access(to, sizeof *to, sizeof *to);
  const auto found = emulator::Decode<T>(at);
  emulator::Encode(at, found + value);
  return found;
}

inline uint32_t MinRelaxed(uint32_t* to, uint32_t value) {
  const emulator::Bytes at = emulator::Access(to, sizeof *to, sizeof *to);
  const auto found = emulator::Decode<uint32_t>(at);
  if (value < found) emulator::Encode(at, value);
  return found;
}

template <typename T>
T CompareSwapRelaxed(T* to, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  const emulator::Bytes at = emulator::Access(to, sizeof *to, sizeof *to);
  const auto found = emulator::Decode<T>(at);
  if (found == expected) emulator::Encode(at, value);
  return found;
}

inline uint64_t CompareSwapRelease(uint64_t* to, uint64_t expected, uint64_t value) {
  return CompareSwapRelaxed(to, expected, value);
}

}  // namespace hotrow::gpu

#endif  // HOTROW_TESTS_EMULATOR_KERNEL_SUPPORT_H_
