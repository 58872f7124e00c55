#include "server/engine/housekeeper.h"

namespace hotrow::engine {

Housekeeper::Housekeeper(const MemoryPlan& plan, RowCache& host_tier, Tiers& tiers,
                         storage::RowStore& ssd)
    : plan_(plan), host_tier_(host_tier), tiers_(tiers), ssd_(ssd) {
  MeasureFiles();
  thread_ = std::thread([this] { Run(); });
}

Housekeeper::~Housekeeper() {
  stop_.Raise();
  thread_.join();
}

void Housekeeper::NoteWrite(uint64_t rows) {
  rows_written_ += rows;
  const MutexLock lock(memory_mutex_);
  MemoryPlan::Needs needs = needs_;
  needs.write_buffers = std::max(needs.write_buffers, tiers_.BufferMemoryBytes());
  DivideMemory(needs);
}

void Housekeeper::NoteLedgerBytes(uint64_t bytes) {
  const MutexLock lock(memory_mutex_);
  MemoryPlan::Needs needs = needs_;
  needs.request_ids = bytes;
  DivideMemory(needs);
}

void Housekeeper::Run() {
  constexpr auto kInterval = std::chrono::milliseconds(200);
  while (stop_.Pause(kInterval)) Look();
}

void Housekeeper::Look() {
  constexpr double kFade = 0.8;
  // About where probing a few dozen more filters starts to cost what merging them would.
  constexpr double kRowsPerReadInBulk = 50;
  const uint64_t written = rows_written_;
  const uint64_t rows = written - std::exchange(rows_seen_, written);
  const uint64_t read = ssd_.reads();
  const uint64_t reads = read - std::exchange(reads_seen_, read);
  recent_rows_ = kFade * recent_rows_ + static_cast<double>(rows);
  recent_reads_ = kFade * recent_reads_ + static_cast<double>(reads);
  if (rows != 0 || tiers_.IsWritingBack()) idle_from_ = Deadline::After(kIdleAfter);
  ssd_.Tidy();
  MeasureFiles();

  if (!idle_from_.expired()) {
    ssd_.SetPace(recent_rows_ > kRowsPerReadInBulk * recent_reads_ ? storage::Pace::kBulk
                                                                   : storage::Pace::kMixed);
    return;
  }
  ssd_.SetPace(storage::Pace::kIdle);
  const MutexLock lock(memory_mutex_);
  MemoryPlan::Needs needs = needs_;
  if (needs.write_buffers > tiers_.BufferedBytes()) tiers_.ReleaseUnusedMemory();
  needs.write_buffers = tiers_.BufferMemoryBytes();
  DivideMemory(needs);
}

void Housekeeper::MeasureFiles() {
  const uint64_t file_bytes = ssd_.FileBytes();
  if (std::exchange(file_bytes_seen_, file_bytes) == file_bytes) return;
  const uint64_t filters_and_indexes = ssd_.FilterAndIndexBytes();
  const uint64_t merges = ssd_.MergeBufferBytes();
  const MutexLock lock(memory_mutex_);
  MemoryPlan::Needs needs = needs_;
  needs.merges = merges;
  needs.filters_and_indexes = filters_and_indexes;
  DivideMemory(needs);
}

// Whichever part shrinks does so before another grows.
void Housekeeper::DivideMemory(const MemoryPlan::Needs& needs) {
  const MemoryPlan::Needs old = std::exchange(needs_, needs);
  const uint64_t block_cache = plan_.BlockCacheBytes(needs);
  if (block_cache < plan_.BlockCacheBytes(old)) ssd_.SetBlockCacheBytes(block_cache);
  if (plan_.HostTierBytes(needs) != plan_.HostTierBytes(old)) {
    host_tier_.SetCapacity(plan_.HostTierBytes(needs));
  }
  if (block_cache > plan_.BlockCacheBytes(old)) ssd_.SetBlockCacheBytes(block_cache);
}

}  // namespace hotrow::engine
