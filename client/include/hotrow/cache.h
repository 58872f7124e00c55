#ifndef HOTROW_CACHE_H_
#define HOTROW_CACHE_H_

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "hotrow/arrays.h"
#include "hotrow/call_options.h"
#include "hotrow/key.h"
#include "hotrow/size.h"

namespace hotrow {

namespace internal {
class ModelFollower;
class WorkerCache;
}  // namespace internal

struct CacheOptions {
  // For all the cache's tables together, index included. At least 64 KiB.
  uint64_t size_bytes = 256 * kMiB;

  // "cpu", "cuda", "cuda:N", or "auto", which takes a GPU if it can and otherwise the CPU. A GPU
  // that is present but cannot be used is reported on standard error and in CacheStats::warning.
  // One that lacks the memory is an error.
  std::string device = "auto";

  // No row is returned that the store had replaced longer ago than this.
  Seconds max_staleness{1.0};

  // What an outage does to rows that the store has not confirmed within max_staleness. Unset: they
  // are misses, which fail. Set: they are served, and counted as stale, up to this longer bound.
  std::optional<Seconds> outage_staleness;
};

// The row of a key that the store does not have.
enum class UnknownKeys : uint8_t { kInitialRow, kZeros };

// What becomes of a key that is not cached. A masked key gives zeros and is not found.
enum class Misses : uint8_t {
  kFetch,        // It is fetched, or the lookup fails.
  kFetchOrMask,  // It is fetched if the store answers in time, and masked if not.
  kAsync,        // It is masked at once, and fetched in the background.
};

struct CacheLookupOptions {
  std::optional<Seconds> timeout;  // Unset: the store's.
  void* stream = nullptr;          // The cudaStream_t to work on. A CPU cache ignores it.
  UnknownKeys unknown = UnknownKeys::kInitialRow;
  Misses misses = Misses::kFetch;
};

enum class Pooling : uint8_t { kNone, kSum, kMean };

// One table's part of a lookup. With a CUDA cache each array may be in host or device memory, but
// offsets in device memory need their rows there too.
struct TableLookup {
  std::string_view table;  // May be empty if the cache has only one.
  KeyArray keys;
  RowArray rows;             // Gets dim values for each key, or with pooling for each bag.
  std::span<uint8_t> found;  // Empty, or gets for each key 1 if its row is stored, and else 0.

  // Bag i has the keys from offsets[i] up to offsets[i + 1], and the last bag the rest. The first
  // offset is 0. Or give the bags' Lengths. Rows are added in the order of their keys, and an empty
  // bag gives zeros.
  Pooling pooling = Pooling::kNone;
  OffsetArray offsets;
  std::span<const float> weights;  // Empty, or with kSum a factor for each key.
};

struct CacheStats {
  std::string device;   // "cpu" or "cuda:N".
  std::string warning;  // Why "auto" passed over a GPU, if it did.
  uint64_t hits = 0;    // Keys, counting repeats.
  uint64_t misses = 0;
  uint64_t stale = 0;   // The hits that only outage_staleness allowed.
  uint64_t masked = 0;  // The misses that were masked, counting a key once in a TableLookup.
  uint64_t rows = 0;    // Rows held now, expired ones included.
  uint64_t size_bytes = 0;
  uint64_t refreshed = 0;  // Rows read again because the change feed named them.
  // The store's shards, once the cache has heard of them, and those whose feed is up to date. Rows
  // of the others expire after max_staleness.
  uint32_t shards = 0;
  uint32_t fresh_shards = 0;
};

// A worker's cache of the most used rows of some tables, in GPU or host memory. It reads through
// to the store, follows other clients' writes in the background, shows at once what was written
// through the same Store, and never gives an older row for a key than it gave before.
//
// A cheap handle: copies share one cache. Thread-safe.
class Cache {
 public:
  // Writes the row of each key to `rows`, which holds keys.size() * dim values.
  //
  // With a CUDA cache either array may be in host or device memory. Host rows are complete on
  // return; device rows are complete in the order of `options.stream`.
  absl::Status Lookup(std::string_view table, KeyArray keys, RowArray rows,
                      const CacheLookupOptions& options = {}) const;

  // The same, for a cache of one table.
  absl::Status Lookup(KeyArray keys, RowArray rows, const CacheLookupOptions& options = {}) const;

  // Looks up any number of tables, or one many times, with one request to each node for the misses.
  absl::Status LookupMany(std::span<const TableLookup> lookups,
                          const CacheLookupOptions& options = {}) const;
  absl::Status LookupMany(std::initializer_list<TableLookup> lookups,
                          const CacheLookupOptions& options = {}) const {
    return LookupMany(std::span(lookups.begin(), lookups.size()), options);
  }

  // Writes the keys held now, with how much each is used, to a file that replaces `path` whole or
  // not at all. Lookups go on meanwhile. Returns how many keys it has.
  absl::StatusOr<uint64_t> SaveHotKeys(const std::string& path) const;

  // Fetches the current rows of the keys in such a file, the most used first, until the cache is
  // full. It evicts nothing, and passes over tables that are not this cache's. The time-out is for
  // each request. Returns how many keys it fetched.
  absl::StatusOr<uint64_t> Preload(const std::string& path, const CallOptions& options = {}) const;

  CacheStats stats() const;
  // A count that rises whenever the cache hears that one of its tables has changed. It never waits.
  uint64_t changes() const;

 private:
  friend class Store;
  friend class Table;
  friend class internal::ModelFollower;
  explicit Cache(std::shared_ptr<internal::WorkerCache> cache) : cache_(std::move(cache)) {}

  std::shared_ptr<internal::WorkerCache> cache_;
};

}  // namespace hotrow

#endif  // HOTROW_CACHE_H_
