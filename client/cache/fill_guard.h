#ifndef HOTROW_CLIENT_CACHE_FILL_GUARD_H_
#define HOTROW_CLIENT_CACHE_FILL_GUARD_H_

#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include "client/cache/cache_device.h"

namespace hotrow::internal {

// Remembers a cache's recent fills and writes, so that a key never goes back in time.
//
// Of two fetches that overlap, either may have read the newer row. If their bytes differ, the one
// that is noted second finds its key contested. The history is a fixed table in which keys may
// collide; that can contest a key that was fine, never the reverse.
//
// Fills may be noted and checked by any number of threads, and none waits. Writes are for one
// thread at a time.
class FillGuard {
 public:
  explicit FillGuard(size_t bytes);

  // Returns 1 for each key of which a fill numbered above `since` may have had another row.
  std::vector<uint8_t> NoteFill(uint64_t fill, uint64_t since, const RowBatch& batch) {
    return Judge(fill, since, batch);
  }
  // The same, but later fills do not learn of this one.
  std::vector<uint8_t> CheckFill(uint64_t since, const RowBatch& batch) {
    return Judge(kUnnoted, since, batch);
  }

  void NoteWrite(uint64_t write, uint32_t table, std::span<const Key> keys);
  // At least the number of the key's last write.
  uint64_t LastWrite(uint32_t table, Key key) const;

  // With this many keys in overlapping fills, one in 500 is contested by mistake.
  size_t comfortable_keys() const { return cells_.size() / 16; }

 private:
  static constexpr uint64_t kUnnoted = 0;

  // One row in full, so that it takes two other keys to contest a third.
  struct alignas(32) Cell {
    static constexpr uint32_t kManyKeys = 0;

    bool Contests(uint64_t fill, uint64_t since, uint32_t key, uint64_t row) const;
    void Note(uint64_t fill, uint32_t key, uint64_t row);

    std::atomic<bool> busy{false};  // Guards the next three. Nobody waits for it.
    uint32_t key_digest = kManyKeys;
    uint64_t row_digest = 0;  // Of the table, key, row and found flag.
    uint64_t last_fill = 0;
    std::atomic<uint64_t> last_other_fill{0};  // The last with any other row.
  };

  std::vector<uint8_t> Judge(uint64_t fill, uint64_t since, const RowBatch& batch);
  size_t PlaceOf(uint64_t hash) const;

  std::vector<Cell> cells_;
  std::vector<uint64_t> last_writes_;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CACHE_FILL_GUARD_H_
