#ifndef HOTROW_CLIENT_TRAIN_ROW_CACHE_H_
#define HOTROW_CLIENT_TRAIN_ROW_CACHE_H_

#include <array>
#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "client/train/row_ref.h"
#include "client/train/train_device.h"
#include "common/mutex.h"

namespace hotrow::internal {

// The rows that one rank's batch needs from this rank's cache.
struct Claim {
  // What a cache notes about them.
  struct Rows {
    virtual ~Rows() = default;
  };

  // Gives the keys, in host or device memory, and keeps that alive.
  std::function<absl::StatusOr<Distinct>(Deadline)> find_keys;
  size_t most_keys = 0;
  std::shared_future<absl::Status> admission;  // Of this claim and those that came with it.

  // Set by the admission.
  absl::Status status;
  Distinct keys;
  std::unique_ptr<Rows> rows;
  uint64_t last_use = 0;  // The number of the last RowCache::Use that needed them.
};

using Claims = std::span<const std::shared_ptr<Claim>>;

// The rows that a step changes: all those of one claim, or else the distinct keys of a batch that
// was made by joining runs of claims' keys.
struct SteppedRows {
  struct Run {
    Claim* claim;
    uint32_t first;  // Among the claim's keys.
    uint32_t count;
  };

  Claim* claim = nullptr;
  std::vector<Run> runs;
  Distinct distinct;
};

// Takes the dirty rows that leave a cache. It locates a row by the next Ship at the latest, and
// until then the row's id and slot must go to no other. If Add fails, all before it have been.
class WriteBack {
 public:
  virtual ~WriteBack() = default;
  virtual absl::Status Add(const RowRef& row) = 0;
  virtual absl::Status Ship() = 0;
};

struct RowCacheOptions {
  uint64_t bytes = 0;
  uint64_t host_bytes = 0;  // For a GPU's host tier.
};

// Which full rows a trainer has cached, where they lie, which are pinned or dirty, and which go
// next. It knows nothing of the store. Eviction is by a clock, whose hand lowers each row's count
// of uses and takes a row that has none left.
class RowCache {
 public:
  using StepRows =
      absl::FunctionRef<absl::Status(std::span<float* const> rows, std::span<float*> stepped)>;

  virtual ~RowCache() = default;

  // These are for the thread that makes the trainer's calls. Rows move, so the two that follow Use
  // may be called only within it, with its stream. Addresses are in device memory.

  // Runs `work`, which may queue on `stream` what reads or changes the rows of admitted claims.
  absl::Status Use(StreamHandle stream, absl::FunctionRef<absl::Status()> work);
  virtual absl::StatusOr<std::span<float* const>> Addresses(Claim& claim, StreamHandle stream) = 0;
  // Gives `step` the arguments for DeviceBatch::Step.
  virtual absl::Status Step(const SteppedRows& rows, StreamHandle stream, StepRows step) = 0;

  // Whether a step changes no row while the device's Faults have a NaN, and marks those that it
  // does change as dirty. It then writes them to spare slots, of which there must be enough for the
  // keys that each table has in `counts`.
  virtual bool commits_steps() const { return false; }
  virtual bool HasSpares(std::span<const uint64_t> /*counts*/) const { return true; }

  void AddStats(TrainerStats& stats) const;  // For any thread.

  // The rest are for one thread at a time beside that one, and work on the side stream.

  // Whether finding its keys, and pinning, marking or unpinning their rows, waits for nothing and
  // costs less than waking a thread.
  virtual bool IsCheap(const Claim& /*claim*/) const { return false; }
  // Whether it is sure that admitting the keys would neither add a row nor evict one.
  virtual bool HasAll(const Distinct& /*keys*/) const { return false; }

  // Pins the claims' rows, evicts others until the budget holds or none is left, and appends to
  // `added` the rows that are new, and so have yet to be filled. That holds even if it fails, and
  // then too Unpin must follow for each claim.
  virtual absl::Status Admit(Claims claims, WriteBack& write_back, std::vector<RowRef>& added) = 0;
  virtual absl::Status AddSpares(std::span<const uint64_t> /*counts*/, WriteBack& /*write_back*/) {
    return absl::OkStatus();
  }
  // Only after the claim's last Use has returned. It waits for no other.
  void Unpin(const std::shared_ptr<Claim>& claim);
  const absl::flat_hash_set<std::shared_ptr<Claim>>& claims() const { return claims_; }

  // These two write nothing back. The `rows` must be unpinned.
  virtual absl::Status Remove(std::span<const RowRef> rows) = 0;
  virtual absl::Status RemoveUnpinned() = 0;

  // The claim's rows at `numbers` among its keys, or all of them.
  virtual absl::Status MarkDirty(const Claim& claim,
                                 std::optional<std::span<const uint32_t>> numbers) = 0;
  virtual absl::Status ListRows(const Claim& claim, std::vector<RowRef>& rows) = 0;
  // Lists dirty rows from the id `from` on, for about `request_bytes`, and returns where to go on,
  // or nothing after the last. It may miss what steps change that are queued after AwaitUses.
  virtual absl::StatusOr<std::optional<RowId>> ListDirty(RowId from, size_t request_bytes,
                                                         std::vector<RowRef>& rows) = 0;
  // The rows' addresses, until the next call. Pinned rows that steps may change can be located only
  // Exclusively.
  virtual absl::StatusOr<std::span<float* const>> Locate(std::span<const RowId> ids,
                                                         bool mark_clean) = 0;

  // Puts the side stream's coming work after all that Use has queued.
  absl::Status AwaitUses();
  // So too what `work` queues, and it goes before all that Use queues from now on.
  absl::Status Exclusively(absl::FunctionRef<absl::Status()> work);

  TrainDevice& device() const { return device_; }

 protected:
  struct Counts {
    uint64_t rows = 0;
    uint64_t memory_bytes = 0;
    uint64_t host_hits = 0;
    uint64_t host_rows = 0;
    uint64_t host_memory_bytes = 0;
  };

  explicit RowCache(TrainDevice& device) : device_(device) {}
  absl::Status Open();

  // Takes `claim.rows` back.
  virtual void Release(Claim& claim) = 0;
  void Hold(const std::shared_ptr<Claim>& claim) { claims_.insert(claim); }
  // Within Use, so that the claim's rows are not evicted before that work is done.
  void NoteUse(Claim& claim) const { claim.last_use = uses_; }
  void SetCounts(const Counts& counts);

 private:
  TrainDevice& device_;
  absl::flat_hash_set<std::shared_ptr<Claim>> claims_;  // Those that hold rows.

  Mutex use_mutex_;  // Held to queue work on pinned rows, on either stream.
  uint64_t uses_ = 0;
  std::array<std::unique_ptr<Marker>, 16> used_;  // After each of the last uses, by its number.
  std::unique_ptr<Marker> touched_;               // After the last exclusive work.

  mutable Mutex counts_mutex_;
  Counts counts_ ABSL_GUARDED_BY(counts_mutex_);
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_ROW_CACHE_H_
