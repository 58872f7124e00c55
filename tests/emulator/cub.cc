// The emulator's side of client/cuda/train/primitives.h. Each primitive is one piece of stream
// work, which checks its arrays and overwrites its scratch memory.

#include <algorithm>
#include <numeric>
#include <vector>

#include "client/cuda/train/primitives.h"
#include "tests/emulator/fault.h"
#include "tests/emulator/machine.h"

namespace hotrow::gpu::train {
namespace {

using Words = std::vector<uint32_t>;

size_t ScratchFor(uint32_t count) { return 1024 + size_t{count} * 8; }

class DeviceWords {
 public:
  DeviceWords(const emulator::AddressSpace& memory, int device, uint32_t count)
      : memory_(&memory), device_(device), count_(count) {}

  Words Read(const uint32_t* from) const {
    Words words(count_);
    emulator::CopyBytes(Plain(words), memory_->Translate(from, bytes(), device_), bytes());
    return words;
  }

  void Write(uint32_t* to, Words words) const {
    emulator::CopyBytes(memory_->Translate(to, bytes(), device_), Plain(words), bytes());
  }

  void Spoil(PrimitiveScratch scratch) const {
    std::fill_n(memory_->Translate(scratch.data, scratch.bytes, device_).data, scratch.bytes, 0);
  }

 private:
  static emulator::Bytes Plain(Words& words) {
    return {reinterpret_cast<unsigned char*>(words.data()), 0};
  }
  size_t bytes() const { return size_t{count_} * sizeof(uint32_t); }

  const emulator::AddressSpace* memory_;
  int device_;
  uint32_t count_;
};

template <typename Run>
cudaError_t QueuePrimitive(uint32_t count, PrimitiveScratch scratch, cudaStream_t stream, Run run) {
  emulator::Call call;
  if (count == 0) emulator::Fault("a primitive was given no items");
  if (scratch.data == nullptr || scratch.bytes < ScratchFor(count)) {
    return emulator::Call::Fail(cudaErrorInvalidValue);
  }
  if (call.QueueOf(stream)->device != emulator::Call::device()) {
    return emulator::Call::Fail(cudaErrorInvalidResourceHandle);
  }
  ++call->launches;
  call.Enqueue(stream, [=, memory = DeviceWords(call->memory, emulator::Call::device(), count)] {
    memory.Spoil(scratch);
    run(memory);
    return true;
  });
  return cudaSuccess;
}

}  // namespace

cudaError_t PrimitiveScratchBytes(uint32_t count, size_t& bytes) {
  bytes = ScratchFor(count);
  return cudaSuccess;
}

cudaError_t SortPairs(Pairs from, Pairs to, uint32_t count, int bits, PrimitiveScratch scratch,
                      cudaStream_t stream) {
  if (bits < 1 || bits > 32) emulator::Fault("a sort was given no bits, or too many");
  return QueuePrimitive(count, scratch, stream, [=](const DeviceWords& memory) {
    const Words keys = memory.Read(from.keys);
    Words order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](uint32_t i) { return keys[i] << (32 - bits); });
    const auto in_order = [&](const Words& words) {
      Words sorted(count);
      std::ranges::transform(order, sorted.begin(), [&](uint32_t i) { return words[i]; });
      return sorted;
    };
    memory.Write(to.keys, in_order(keys));
    memory.Write(to.values, in_order(memory.Read(from.values)));
  });
}

}  // namespace hotrow::gpu::train
