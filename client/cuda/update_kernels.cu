#include <numeric>

#include "client/cuda/copy_rows.cuh"
#include "client/cuda/index.cuh"
#include "client/cuda/update_kernels.h"

namespace hotrow::gpu {
namespace {

struct ShapedAdmit : AdmitArgs {
  CopyShape shape;
};

struct RemoveArgs {
  UpdateTarget target;
  uint32_t table;
  const uint64_t* keys;
  uint32_t count;
};

struct HoldsArgs {
  CacheView cache;
  uint32_t table;
  const uint64_t* keys;
  uint32_t count;
  uint32_t* held;
};

struct ListArgs {
  CacheView cache;
  uint64_t first_entry;
  uint64_t stride;
  uint32_t count;
  ListedRow* rows;
};

struct AgeArgs {
  CacheView cache;
  uint64_t first_entry;
  uint64_t count;
};

struct ChallengeArgs {
  UpdateTarget target;
  SlotRun page;
  uint32_t uses_to_stay;
};

__device__ __forceinline__ uint32_t OneMoreUse(uint32_t uses) {
  return uses < kMaxUses ? uses + 1 : kMaxUses;
}

// The cell that may remember how often an uncached key was wanted. Keys compete for cells, and
// unlike counters in a sketch a cell is not shared, so no scan can make its own keys look popular.
class Ghost {
 public:
  __device__ Ghost(const CacheView& cache, uint32_t table, uint64_t key) {
    const uint64_t hash = HashKey(HashRow(table, key));
    cell_ = cache.ghosts + (((hash >> 32) * cache.ghost_count) >> 32);
    fingerprint_ = static_cast<uint16_t>(hash & ~uint64_t{kMaxUses});
  }

  // Counts a use, and returns the uses known so far. `chance` is a random number.
  __device__ uint32_t CountUse(uint64_t chance) const {
    const uint16_t seen = LoadRelaxed(cell_);
    const uint32_t seen_uses = seen & kMaxUses;
    if ((seen & ~kMaxUses) == fingerprint_) {
      Remember(OneMoreUse(seen_uses));
      return OneMoreUse(seen_uses);
    }
    // Another key's count is worn down before it is replaced, and only every other time, or two
    // keys that come in turn would keep each other out for ever.
    if (seen_uses == 0 || chance % 2 == 0) {
      StoreRelaxed(cell_, static_cast<uint16_t>(seen_uses > 1 ? seen - 1 : fingerprint_ | 1));
    }
    return 1;
  }

  __device__ void Remember(uint32_t uses) const {
    StoreRelaxed(cell_, static_cast<uint16_t>(fingerprint_ | uses));
  }

  __device__ void Forget() const {
    if ((LoadRelaxed(cell_) & ~kMaxUses) == fingerprint_) Remember(0);
  }

 private:
  uint16_t* cell_;
  uint16_t fingerprint_;
};

__device__ __forceinline__ void Retire(const UpdateTarget& target, Slot slot) {
  Store(target.retired + AddRelaxed(&target.counters->retired, 1), slot);
}

// Puts `entry` in the place of `old`, unless another thread has taken that out.
__device__ __forceinline__ bool Replace(const UpdateTarget& target, const Found& old,
                                        uint64_t entry) {
  if (CompareSwapRelease(old.position, old.entry, entry) != old.entry) return false;
  Retire(target, old.slot());
  return true;
}

// Removes a row that is out of date rather than unpopular, so that it can soon return.
__device__ __forceinline__ void RemoveStale(const UpdateTarget& target, const Found& old) {
  if (Replace(target, old, 0)) {
    Ghost(target.cache, old.header.table(), old.header.key()).Remember(old.header.uses());
  }
}

// The entry that leads to `slot`. The header of a free slot may hold anything, but then there is
// no such entry.
__device__ __forceinline__ Found EntryOfSlot(const CacheView& cache, Slot slot,
                                             const SlotHeader& header) {
  const Found found = Find(cache, header.table(), header.key());
  return found && found.slot() == slot ? found : Found{};
}

// The least used row in `run`, if it has fewer than `uses`.
__device__ __forceinline__ Found VictimInRun(const CacheView& cache, const SlotRun& run,
                                             uint32_t uses) {
  Found victim;
  for (uint32_t i = 0; i < run.count && uses > 0; ++i) {
    const Slot slot = run.at(i);
    const SlotHeader header = SlotHeader::Read(cache, slot);
    if (header.uses() >= uses) continue;
    if (const Found found = EntryOfSlot(cache, slot, header)) {
      victim = found;
      uses = header.uses();
    }
  }
  return victim;
}

// Decides whether key `i` is to be cached. If so, returns its slot, with the header written.
__device__ __forceinline__ Slot ClaimSlot(const AdmitArgs& args, uint32_t i) {
  const CacheView& cache = args.target.cache;
  UpdateCounters* const counters = args.target.counters;
  const uint32_t table = Load(args.tables + i);
  const uint64_t key = Load(args.keys + i);
  const Found old = Find(cache, table, key);
  const Ghost ghost(cache, table, key);
  uint32_t uses = old ? old.header.uses() : args.first_uses;
  if (args.asked) uses = old ? OneMoreUse(uses) : ghost.CountUse(HashKey(key ^ args.seed));

  Found victim;
  if (!old && AddRelaxed(&counters->open_claims, 1) >= args.open_count) {
    if (uses == 1 || !args.asked) return kNoSlot;  // So a scan evicts nothing.
    AddRelaxed(&counters->contenders, 1);
    AddRelaxed(&counters->contenders_uses, uses);
    if (args.victim_run_count == 0) return kNoSlot;
    victim = VictimInRun(cache, Load(args.victim_runs + i % args.victim_run_count), uses);
    if (!victim) return kNoSlot;
  }

  if (old || victim) AddRelaxed(&counters->replacements, 1);
  const uint32_t claim = AddRelaxed(&counters->claims, 1);
  if (victim && claim < args.free_count + args.spare_evictions) Replace(args.target, victim, 0);
  if (claim >= args.free_count) return kNoSlot;

  if (!old) ghost.Forget();  // The slot keeps the count from here on.
  const Slot slot = Load(args.free_slots + claim);
  SlotHeader(table, key, args.stamp, uses, Load(args.found + i) != 0).Write(cache, slot);
  return slot;
}

HOTROW_KERNEL StageKernel(const ShapedAdmit args) {
  const float* from = nullptr;
  float* to = nullptr;
  if (const uint32_t i = RowOfThread(args.shape, blockIdx.x, args.count); i < args.count) {
    const Slot slot = ClaimSlot(args, i);
    Store(args.staged + i, slot);
    if (slot != kNoSlot) {
      from = args.rows + uint64_t{i} * args.words;
      to = RowOf(args.target.cache, slot, args.words);
    }
  }
  auto& moves = Shared<RowMoves>();
  moves.Set(from, to);
  __syncthreads();
  CopyPieces<PlainPiece<float4>>(moves, args.shape, {});
}

// Enters a key that has no entry: in an empty place of its bucket, or in that of a less used row.
__device__ __forceinline__ bool Insert(const UpdateTarget& target, uint64_t hash, uint64_t entry,
                                       uint32_t uses) {
#pragma unroll 4
  for (uint32_t step = 0; step < kBucketEntries; ++step) {
    uint64_t* const position = ProbePosition(target.cache, hash, step);
    if (LoadRelaxed(position) == 0 && CompareSwapRelease(position, 0, entry) == 0) return true;
  }
  Found victim;
#pragma unroll 4
  for (uint32_t step = 0; step < kBucketEntries; ++step) {
    uint64_t* const position = ProbePosition(target.cache, hash, step);
    const uint64_t other = LoadRelaxed(position);
    if (other == 0) continue;
    const SlotHeader header = SlotHeader::Read(target.cache, SlotOfEntry(other));
    if (header.uses() < uses) {
      victim = {position, other, header};
      uses = header.uses();
    }
  }
  return victim && Replace(target, victim, entry);
}

HOTROW_KERNEL PublishKernel(const AdmitArgs args) {
  const uint64_t i = ThreadInGrid();
  if (i >= args.count) return;
  const CacheView& cache = args.target.cache;
  const uint32_t table = Load(args.tables + i);
  const uint64_t key = Load(args.keys + i);
  const Slot slot = Load(args.staged + i);
  const Found old = Find(cache, table, key);
  if (slot == kNoSlot) {
    if (old) RemoveStale(args.target, old);
    return;
  }

  const uint64_t hash = HashRow(table, key);
  const uint64_t entry = MakeEntry(hash, slot);
  if (old && Replace(args.target, old, entry)) return;
  const uint32_t uses = SlotHeader::Read(cache, slot).uses();
  if (Insert(args.target, hash, entry, uses)) return;
  Ghost(cache, table, key).Remember(uses);
  Retire(args.target, slot);
}

HOTROW_KERNEL RemoveKernel(const RemoveArgs args) {
  const uint64_t i = ThreadInGrid();
  if (i >= args.count) return;
  if (const Found old = Find(args.target.cache, args.table, Load(args.keys + i))) {
    RemoveStale(args.target, old);
  }
}

HOTROW_KERNEL HoldsKernel(const HoldsArgs args) {
  const uint64_t i = ThreadInGrid();
  if (i >= args.count) return;
  Store(args.held + i, Find(args.cache, args.table, Load(args.keys + i)) ? 1U : 0U);
}

HOTROW_KERNEL ListKernel(const ListArgs args) {
  const uint64_t i = ThreadInGrid();
  if (i >= args.count) return;
  ListedRow row = {};
  const uint64_t at =
      (args.first_entry + i * args.stride) % (uint64_t{args.cache.buckets} * kBucketEntries);
  if (const uint64_t entry = LoadRelaxed(args.cache.entries + at); entry != 0) {
    const SlotHeader header = SlotHeader::Read(args.cache, SlotOfEntry(entry));
    row = {header.key(), header.table(), static_cast<uint16_t>(header.uses()), 1};
  }
  Store(args.rows + i, row);
}

HOTROW_KERNEL AgeKernel(const AgeArgs args) {
  const uint64_t i = ThreadInGrid();
  if (i >= args.count) return;
  const uint64_t entry = LoadRelaxed(args.cache.entries + args.first_entry + i);
  if (entry == 0) return;
  const SlotHeader header = SlotHeader::Read(args.cache, SlotOfEntry(entry));
  header.WriteUses(args.cache, SlotOfEntry(entry), header.uses() / 2);
}

// The entry for this thread's slot of the page.
__device__ __forceinline__ Found EntryInPage(const ChallengeArgs& args) {
  if (ThreadInGrid() >= args.page.count) return {};
  const Slot slot = args.page.at(static_cast<uint32_t>(ThreadInGrid()));
  return EntryOfSlot(args.target.cache, slot, SlotHeader::Read(args.target.cache, slot));
}

HOTROW_KERNEL WeighPageKernel(const ChallengeArgs args) {
  if (const Found row = EntryInPage(args)) {
    AddRelaxed(&args.target.counters->page_uses, row.header.uses());
  }
}

HOTROW_KERNEL EmptyPageKernel(const ChallengeArgs args) {
  if (Load(&args.target.counters->page_uses) >= args.uses_to_stay) return;
  if (const Found row = EntryInPage(args)) Replace(args.target, row, 0);
}

}  // namespace

cudaError_t PreloadUpdateKernels() {
  return Preload(StageKernel, PublishKernel, RemoveKernel, HoldsKernel, ListKernel, AgeKernel,
                 WeighPageKernel, EmptyPageKernel);
}

cudaError_t LaunchAdmit(const AdmitArgs& args, cudaStream_t stream) {
  const CopyShape shape = ShapeFor(args.words, RowsAreAligned(args.rows, Dtype::kFp32, args.words),
                                   uint64_t{args.count} * args.words);
  const cudaError_t error = Launch(StageKernel, BlocksFor(args.count, shape.rows_per_block), stream,
                                   ShapedAdmit{args, shape});
  return error != cudaSuccess ? error : Launch(PublishKernel, BlocksFor(args.count), stream, args);
}

cudaError_t LaunchRemove(const UpdateTarget& target, uint32_t table, const uint64_t* keys,
                         uint32_t count, cudaStream_t stream) {
  return Launch(RemoveKernel, BlocksFor(count), stream, RemoveArgs{target, table, keys, count});
}

cudaError_t LaunchHolds(const CacheView& cache, uint32_t table, const uint64_t* keys,
                        uint32_t count, uint32_t* held, cudaStream_t stream) {
  return Launch(HoldsKernel, BlocksFor(count), stream, HoldsArgs{cache, table, keys, count, held});
}

cudaError_t LaunchList(const CacheView& cache, uint64_t first, uint32_t count, ListedRow* rows,
                       cudaStream_t stream) {
  const uint64_t entries = uint64_t{cache.buckets} * kBucketEntries;
  uint64_t stride = entries * 618034 / 1000000;  // The golden ratio spreads multiples most evenly.
  while (std::gcd(stride, entries) != 1) ++stride;
  const auto first_entry = static_cast<uint64_t>(__uint128_t{first} * stride % entries);
  return Launch(ListKernel, BlocksFor(count), stream,
                ListArgs{cache, first_entry, stride, count, rows});
}

cudaError_t LaunchAge(const CacheView& cache, uint32_t first_bucket, uint32_t buckets,
                      cudaStream_t stream) {
  const AgeArgs args = {cache, uint64_t{first_bucket} * kBucketEntries,
                        uint64_t{buckets} * kBucketEntries};
  return Launch(AgeKernel, BlocksFor(args.count), stream, args);
}

cudaError_t LaunchChallenge(const UpdateTarget& target, const SlotRun& page, uint32_t uses_to_stay,
                            cudaStream_t stream) {
  const ChallengeArgs args = {target, page, uses_to_stay};
  const uint32_t blocks = BlocksFor(page.count);
  const cudaError_t error = Launch(WeighPageKernel, blocks, stream, args);
  return error != cudaSuccess ? error : Launch(EmptyPageKernel, blocks, stream, args);
}

}  // namespace hotrow::gpu
