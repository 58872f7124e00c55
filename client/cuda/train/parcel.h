// The lists that tell one launch about its parts or tables. They travel among the kernel's
// parameters if they fit, which saves the host a call and the stream a copy.

#ifndef HOTROW_CLIENT_CUDA_TRAIN_PARCEL_H_
#define HOTROW_CLIENT_CUDA_TRAIN_PARCEL_H_

#include <cstdint>
#include <span>
#include <vector>

#include "client/cuda/train/jobs.h"

namespace hotrow::gpu::train {

struct Parcel {
  static constexpr uint32_t kHeldWords = 936;  // A kernel's parameters may have 4 KiB in all.

  const uint32_t* uploaded;  // Null if they are held.
  uint32_t held[kHeldWords];
};

// Where a list begins in a parcel.
template <typename T>
struct Packed {
  uint32_t word;
};

struct BlockRange {
  uint32_t first_block;
  uint32_t job;
};

// Which job each block of a launch works for.
struct BlockMap {
  Packed<BlockRange> ranges;
  uint32_t range_count;
  uint32_t blocks;
};

class BlockPlan {
 public:
  void Add(uint32_t job, uint64_t blocks) {
    if (blocks != 0) ranges_.push_back({blocks_, job});
    blocks_ += static_cast<uint32_t>(blocks);
  }

  uint32_t blocks() const { return blocks_; }

 private:
  friend class ParcelPacker;
  std::vector<BlockRange> ranges_;
  uint32_t blocks_ = 0;
};

class ParcelPacker {
 public:
  template <typename T>
  Packed<T> Add(const std::vector<T>& items) {
    static_assert(sizeof(T) % sizeof(uint32_t) == 0);
    const size_t at = bytes_.size() / sizeof(uint32_t);
    const auto* const bytes = reinterpret_cast<const char*>(items.data());
    bytes_.insert(bytes_.end(), bytes, bytes + items.size() * sizeof(T));
    return {static_cast<uint32_t>(at)};
  }

  BlockMap Add(const BlockPlan& plan) {
    return {Add(plan.ranges_), static_cast<uint32_t>(plan.ranges_.size()), plan.blocks_};
  }

  std::span<const char> bytes() const { return bytes_; }
  bool fits() const { return bytes_.size() <= sizeof(Parcel::held); }

 private:
  std::vector<char> bytes_;
};

inline uint64_t ThreadsToFill(uint32_t multiprocessors) { return uint64_t{multiprocessors} * 2048; }

// How many items in turn a team should take, of work for `threads` threads at one item each. Taking
// several hides the wait for their addresses, but a small batch had better be spread over the GPU.
inline uint32_t TurnsFor(uint64_t threads, uint32_t multiprocessors, uint32_t most) {
  const uint64_t turns = threads / ThreadsToFill(multiprocessors) + 1;
  return turns < most ? static_cast<uint32_t>(turns) : most;
}

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_PARCEL_H_
