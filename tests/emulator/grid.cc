#include "tests/emulator/grid.h"

#include <array>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <numeric>
#include <utility>

#include "tests/emulator/fault.h"

namespace hotrow::emulator {
namespace {

constexpr uint32_t kLanes = 32;
constexpr size_t kResidentBlocks = 2;
constexpr size_t kStackBytes = 64 * 1024;

Grid* stepping_grid = nullptr;

Grid& SteppingGrid() {
  if (stepping_grid == nullptr) Fault("device code was called from the host");
  return *stepping_grid;
}

}  // namespace

// A stack that runs one kernel thread after another. Fibers are never destroyed: that would unwind
// them with an exception, which the sanitizers cannot follow on a stack that they do not know.
class Fiber {
 public:
  static Fiber* Take() {
    if (idle_list_ == nullptr) return new Fiber;
    return std::exchange(idle_list_, idle_list_->next_idle_);
  }

  void PutBack() { next_idle_ = std::exchange(idle_list_, this); }

  // Runs until the next Suspend or the end of the thread. Returns whether it was the end.
  bool Resume() {
    ended_ = false;
    self_ = std::move(self_).resume();
    return ended_;
  }

  void Suspend() { scheduler_ = std::move(scheduler_).resume(); }

 private:
  Fiber()
      : self_(std::allocator_arg, boost::context::protected_fixedsize_stack(kStackBytes),
              [this](boost::context::fiber&& scheduler) -> boost::context::fiber {
                scheduler_ = std::move(scheduler);
                // Always true. AddressSanitizer warns of a function that cannot return.
                for (; scheduler_; Suspend()) {
                  stepping_grid->RunBody();
                  ended_ = true;
                }
                return {};
              }) {}

  static inline Fiber* idle_list_ = nullptr;
  Fiber* next_idle_ = nullptr;
  bool ended_ = false;
  boost::context::fiber scheduler_;
  boost::context::fiber self_;
};

struct Warp {
  std::vector<Thread*> waiting;
  std::array<uint32_t, kLanes> offered = {};
  std::array<uint32_t, kLanes> exchanged = {};
};

struct Thread {
  Block* block;
  uint32_t index;
  Fiber* fiber = nullptr;
};

struct Block {
  uint32_t index = 0;
  uint32_t unfinished = 0;
  std::vector<Thread> threads;
  std::vector<Warp> warps;
  std::vector<Thread*> waiting;
  std::vector<unsigned char> shared;
  bool votes = false;
  bool outcome = false;
};

Grid::Grid(std::function<void()> body, uint32_t blocks, uint32_t block_threads, int device,
           const AddressSpace& memory, Random& random)
    : body_(std::move(body)),
      block_threads_(block_threads),
      device_(device),
      memory_(memory),
      random_(random),
      unstarted_blocks_(blocks) {
  std::iota(unstarted_blocks_.begin(), unstarted_blocks_.end(), 0);
}

Grid::~Grid() = default;

void Grid::StartBlock() {
  std::swap(unstarted_blocks_[random_.Below(unstarted_blocks_.size())], unstarted_blocks_.back());
  Block& block = *resident_.emplace_back(std::make_unique<Block>());
  block.index = unstarted_blocks_.back();
  unstarted_blocks_.pop_back();
  block.unfinished = block_threads_;
  block.warps.resize((block_threads_ + kLanes - 1) / kLanes);
  block.threads.reserve(block_threads_);
  for (uint32_t i = 0; i < block_threads_; ++i) {
    runnable_.push_back(&block.threads.emplace_back(Thread{&block, i}));
  }
}

bool Grid::Step() {
  while (resident_.size() < kResidentBlocks && !unstarted_blocks_.empty()) StartBlock();
  if (runnable_.empty()) Fault("threads wait at a barrier that the others never reach");

  std::swap(runnable_[random_.Below(runnable_.size())], runnable_.back());
  running_ = runnable_.back();
  runnable_.pop_back();
  if (running_->fiber == nullptr) running_->fiber = Fiber::Take();
  Block* const block = running_->block;
  stepping_grid = this;
  threadIdx.x = running_->index;
  blockIdx.x = block->index;
  accesses_left_ = random_.AnyScale(6);

  if (running_->fiber->Resume()) {
    running_->fiber->PutBack();
    if (--block->unfinished == 0) {
      std::erase_if(resident_, [&](const auto& other) { return other.get() == block; });
    }
  }
  stepping_grid = nullptr;
  return resident_.empty() && unstarted_blocks_.empty();
}

Bytes Grid::Access(const void* address, size_t bytes, size_t alignment) {
  if (accesses_left_ == 0) {
    runnable_.push_back(running_);
    running_->fiber->Suspend();
  }
  --accesses_left_;
  if ((reinterpret_cast<uintptr_t>(address) & (alignment - 1)) != 0) Fault("misaligned access");
  return memory_.Translate(address, bytes, device_, &used_);
}

void* Grid::SharedMemory(size_t bytes) {
  std::vector<unsigned char>& shared = running_->block->shared;
  if (shared.empty()) shared.assign(bytes, 0xff);
  if (shared.size() != bytes) Fault("a kernel may use Shared with one type only");
  return shared.data();
}

void Grid::Meet(std::vector<Thread*>& waiting, uint32_t expected) {
  if (waiting.size() + 1 < expected) {
    waiting.push_back(running_);
    running_->fiber->Suspend();
    return;
  }
  runnable_.insert(runnable_.end(), waiting.begin(), waiting.end());
  waiting.clear();
}

void Grid::BlockBarrier() { Meet(running_->block->waiting, block_threads_); }

bool Grid::BlockVote(bool vote) {
  Block& block = *running_->block;
  block.votes |= vote;
  if (block.waiting.size() + 1 == block_threads_) block.outcome = std::exchange(block.votes, false);
  BlockBarrier();
  return block.outcome;
}

const uint32_t* Grid::WarpExchange(uint32_t lanes, uint32_t value) {
  if (lanes != UINT32_MAX) Fault("warp primitives are emulated for whole warps only");
  Warp& warp = running_->block->warps[running_->index / kLanes];
  warp.offered[running_->index % kLanes] = value;
  // A copy, as the first lanes to go on may offer again before the last have read.
  if (warp.waiting.size() + 1 == kLanes) warp.exchanged = warp.offered;
  Meet(warp.waiting, kLanes);
  return warp.exchanged.data();
}

Bytes Access(const void* address, size_t bytes, size_t alignment) {
  return SteppingGrid().Access(address, bytes, alignment);
}

void* SharedMemory(size_t bytes) { return SteppingGrid().SharedMemory(bytes); }

void BlockBarrier() { SteppingGrid().BlockBarrier(); }

bool BlockVote(bool vote) { return SteppingGrid().BlockVote(vote); }

const uint32_t* WarpExchange(uint32_t lanes, uint32_t value) {
  return SteppingGrid().WarpExchange(lanes, value);
}

}  // namespace hotrow::emulator
