#ifndef HOTROW_TESTS_EMULATOR_GRID_H_
#define HOTROW_TESTS_EMULATOR_GRID_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "tests/emulator/address_space.h"
#include "tests/emulator/random.h"

namespace hotrow::emulator {

struct Block;
struct Thread;

// One launch of a kernel. Each thread is a fiber. A few blocks are resident at a time, taken in
// random order, and the lanes of a warp keep in step only where they synchronise.
//
// Not thread-safe, and only one Grid in the process may be inside Step at a time.
class Grid {
 public:
  Grid(std::function<void()> body, uint32_t blocks, uint32_t block_threads, int device,
       const AddressSpace& memory, Random& random);
  ~Grid();

  // Runs one thread for a few memory accesses. Returns whether the kernel has ended.
  bool Step();

  // For the running thread: see kernel_support.h.
  void RunBody() const { body_(); }
  Bytes Access(const void* address, size_t bytes, size_t alignment);
  void* SharedMemory(size_t bytes);
  void BlockBarrier();
  bool BlockVote(bool vote);
  const uint32_t* WarpExchange(uint32_t lanes, uint32_t value);

 private:
  void StartBlock();
  // Returns when `expected` threads have joined `waiting`.
  void Meet(std::vector<Thread*>& waiting, uint32_t expected);

  const std::function<void()> body_;
  const uint32_t block_threads_;
  const int device_;
  const AddressSpace& memory_;
  Random& random_;
  AddressSpace::Sectors used_;

  std::vector<uint32_t> unstarted_blocks_;
  std::vector<std::unique_ptr<Block>> resident_;
  std::vector<Thread*> runnable_;
  Thread* running_ = nullptr;
  uint32_t accesses_left_ = 0;  // In the running thread's turn.
};

}  // namespace hotrow::emulator

#endif  // HOTROW_TESTS_EMULATOR_GRID_H_
