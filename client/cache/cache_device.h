#ifndef HOTROW_CLIENT_CACHE_CACHE_DEVICE_H_
#define HOTROW_CLIENT_CACHE_CACHE_DEVICE_H_

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/deadline.h"
#include "common/row_codec.h"
#include "common/stamp_floor.h"
#include "hotrow/cache.h"
#include "hotrow/key.h"

namespace hotrow::internal {

// The rows of a cached table.
struct RowShape {
  RowShape(uint32_t dim, Dtype dtype = Dtype::kFp32)  // NOLINT(google-explicit-constructor)
      : dim(dim), dtype(dtype), words(row_codec::PackedWords(dtype, dim)) {}

  uint32_t dim;
  Dtype dtype;
  uint32_t words;  // Of a packed row.
};

// Distinct keys of one table with room for what the store has for them, all in host memory.
struct RowBatch {
  uint32_t table = 0;  // A position in CacheDeviceOptions::tables.
  std::span<const Key> keys;
  std::span<float> rows;  // Packed.
  std::span<uint8_t> found;
  // Whether the cache may have a row that has not expired for some of the keys. A lookup sets it if
  // it gave up on a row that was being changed.
  bool may_be_held = false;
};

// Of keys, repeats included.
struct LookupCounts {
  LookupCounts& operator+=(const LookupCounts& more) {
    hits += more.hits;
    misses += more.misses;
    stale += more.stale;
    return *this;
  }

  uint64_t hits = 0;
  uint64_t misses = 0;
  uint64_t stale = 0;
};

// Hears what the lookups found that did not wait for their misses. Thread-safe, and quick.
class MissListener {
 public:
  virtual ~MissListener() = default;
  // `missed` has no repeats.
  virtual void OnProbed(uint32_t table, const LookupCounts& counts,
                        std::span<const Key> missed) = 0;
  // There is something that CacheDevice::CollectMisses will come to report.
  virtual void OnPending() = 0;
};

class FloorSource;

// Where a worker cache keeps its rows, packed: host memory or a GPU. It only stores, finds, unpacks
// and pools them; its owner decides what is fetched, what may be stored and what has expired.
//
// Admit, Invalidate and Holds are the updater's: one thread at a time, possibly from inside a Fetch
// callback. The rest may be called from any number of threads at any time. A lookup never sees half
// a row, and neither it nor `published` ever waits for the updater.
class CacheDevice {
 public:
  // When a row was fetched: milliseconds since the cache was made, below 2^39.
  using Stamp = uint64_t;

  // Its arrays have the right sizes. Its offsets are unchecked, as only the device can read them.
  struct Part : TableLookup {
    uint32_t index = 0;  // Of the table.
    StampFloor floor;    // It points to host memory, the same for every part.
  };

  struct Query {
    std::span<const Part> parts;
    UnknownKeys unknown = UnknownKeys::kInitialRow;
    // If set, misses are masked, and reported to it rather than fetched and counted.
    MissListener* listener = nullptr;
    FloorSource* floors = nullptr;  // Needed only if a CUDA graph is to capture the query.
    void* stream = nullptr;
    Deadline deadline;
  };

  // Fills the batches from the store.
  using Fetch = absl::FunctionRef<absl::Status(std::span<const RowBatch>)>;

  // Why rows are offered.
  struct Demand {
    static constexpr uint8_t kMostUses = 15;

    static Demand Missed() { return {true, 0}; }
    // Such rows count as no use, and evict nothing. New ones start with `uses`.
    static Demand Unasked(uint8_t uses = 0) { return {false, std::min(uses, kMostUses)}; }

    bool operator==(const Demand&) const = default;

    bool missed;
    uint8_t uses;
  };

  using KeyVisitor = absl::FunctionRef<absl::Status(uint32_t table, Key key, uint8_t uses)>;

  virtual ~CacheDevice() = default;

  // Answers the query from the cache and, for the misses, from `fetch`, and stores nothing. Calls
  // `fetch` not at all without misses, and once unless the query is too large for the device's
  // scratch memory.
  virtual absl::StatusOr<LookupCounts> Lookup(const Query& query, Fetch fetch) = 0;

  // Reports to their listeners the lookups that returned before their kernels had run, if those
  // have by now. Returns whether any are left.
  virtual bool CollectMisses() = 0;

  // Offers rows, in batches of different tables. The device chooses by frequency which to keep, but
  // once the call is published no earlier copy of any of the keys can be found. `number` counts the
  // calls from 1.
  virtual absl::Status Admit(uint64_t number, std::span<const RowBatch> batches, Stamp stamp,
                             Demand demand) = 0;

  // Whether the updater's calls wait for another processor, which lookups should be spared.
  virtual bool updates_wait() const = 0;

  // Every Admit up to this number shows in any lookup that starts from now on.
  virtual uint64_t published() = 0;

  // No lookup that starts after this returns finds any of `keys`, in host memory and maybe
  // repeated, until they are admitted again. Every earlier Admit is published on return.
  virtual absl::Status Invalidate(uint32_t table, std::span<const Key> keys) = 0;

  // The positions of those of `keys` that have a row, whatever its stamp, once every earlier Admit
  // is published. It counts as no use of them.
  virtual absl::StatusOr<std::vector<size_t>> Holds(uint32_t table, std::span<const Key> keys) = 0;

  // Visits the keys held, with their use counts, and holds up no update while `visit` runs. A
  // key that is updated meanwhile may be left out or come twice.
  virtual absl::Status ForEachKey(KeyVisitor visit) = 0;

  virtual uint64_t rows() = 0;
  virtual std::string name() const = 0;  // "cpu" or "cuda:N".
};

// A device's owner, for a lookup that a CUDA graph replays. A share of it keeps the device and the
// query's listener alive. Thread-safe.
class FloorSource : public std::enable_shared_from_this<FloorSource> {
 public:
  virtual ~FloorSource() = default;
  // Gives each part the floor of a lookup that begins now, which holds until the thread's next
  // lookup. It makes no call to the device.
  virtual void SetFloors(std::span<CacheDevice::Part> parts) = 0;
};

struct CacheDeviceOptions {
  std::vector<RowShape> tables;
  uint64_t size_bytes = 0;  // At least 56 KiB.
};

absl::StatusOr<std::unique_ptr<CacheDevice>> OpenCpuDevice(const CacheDeviceOptions& options);

// Opens GPU `ordinal`, or the calling thread's current GPU if that is negative. Fails with
// NotFound if the machine has no GPU at all, and with another code if it has one that cannot be
// used. Defined in client/cuda/.
absl::StatusOr<std::unique_ptr<CacheDevice>> OpenCudaDevice(int ordinal,
                                                            const CacheDeviceOptions& options);

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CACHE_CACHE_DEVICE_H_
