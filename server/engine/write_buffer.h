#ifndef HOTROW_SERVER_ENGINE_WRITE_BUFFER_H_
#define HOTROW_SERVER_ENGINE_WRITE_BUFFER_H_

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/mapped_memory.h"
#include "server/storage/log_record.h"

namespace hotrow::engine {

// The latest full row, or erasure, of every key written since the last write-back began.
// Not thread-safe; the const members may run together.
class WriteBuffer {
 public:
  struct Entry {
    uint64_t hash;
    const float* row;  // Null for an erased key.
    storage::WriteTime time;
  };

  // One table's rows.
  class Rows {
   public:
    uint32_t row_floats() const { return row_floats_; }

    // Nothing if the key was not written.
    std::optional<Entry> Find(uint64_t hash) const;

    // The first `limit` of a shard's entries from `first_hash` on, in order of hash.
    std::vector<Entry> Sorted(storage::Shard shard, uint64_t first_hash = 0,
                              size_t limit = SIZE_MAX) const;

   private:
    friend class WriteBuffer;
    static constexpr uint32_t kErased = ~uint32_t{0};
    struct Place {
      uint32_t offset = kErased;  // Of the row, in floats.
      storage::WriteTime time = storage::kUntimed;
    };
    using Index = absl::flat_hash_map<uint64_t, Place>;  // By the key's hash.

    Entry EntryAt(uint64_t hash, Place place) const {
      return {hash, place.offset == kErased ? nullptr : base_ + place.offset, place.time};
    }

    const float* base_ = nullptr;
    uint32_t row_floats_ = 0;
    // By shard, so that no sort, scan or rehash takes more than a shard's share of time and memory.
    std::vector<Index> shards_;
  };

  // The buffer is full at `capacity_bytes`, but then still takes one log record.
  static absl::StatusOr<std::unique_ptr<WriteBuffer>> Create(size_t capacity_bytes,
                                                             uint32_t shards);

  // Stores the rows, with their `times` unless that is null, or with null `rows` erases the keys.
  void Put(uint64_t generation, uint32_t row_floats, std::span<const Key> keys, const float* rows,
           const storage::WriteTime* times);
  void Clear();

  const Rows* FindTable(uint64_t generation) const;
  const std::map<uint64_t, Rows>& tables() const { return tables_; }

  size_t bytes() const { return used_floats_ * sizeof(float) + index_bytes_; }
  // What it holds on to, with the memory kept from earlier rounds.
  size_t memory_bytes() const { return resident_bytes_ + index_bytes_; }
  void ReleaseUnusedMemory() { ReleaseAbove(used_floats_ * sizeof(float)); }
  bool full() const { return bytes() >= capacity_bytes_; }

 private:
  WriteBuffer(MappedMemory memory, size_t capacity_bytes, uint32_t shards)
      : memory_(std::move(memory)), capacity_bytes_(capacity_bytes), shards_(shards) {}

  void ReleaseAbove(size_t bytes);

  MappedMemory memory_;
  const size_t capacity_bytes_;
  const uint32_t shards_;
  std::map<uint64_t, Rows> tables_;  // By generation.
  size_t used_floats_ = 0;
  size_t index_bytes_ = 0;
  size_t resident_bytes_ = 0;  // Of memory_, at most.
};

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_WRITE_BUFFER_H_
