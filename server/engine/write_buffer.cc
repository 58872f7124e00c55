#include "server/engine/write_buffer.h"

#include <algorithm>
#include <cstring>

#include "common/key_hash.h"
#include "common/status_macros.h"
#include "server/storage/log_segment.h"

namespace hotrow::engine {

std::optional<WriteBuffer::Entry> WriteBuffer::Rows::Find(uint64_t hash) const {
  const Index& index = shards_[ShardOfHash(hash, shards_.size())];
  const auto found = index.find(hash);
  if (found == index.end()) return std::nullopt;
  return EntryAt(hash, found->second);
}

std::vector<WriteBuffer::Entry> WriteBuffer::Rows::Sorted(storage::Shard shard, uint64_t first_hash,
                                                          size_t limit) const {
  const Index& index = shards_[IndexOf(shard)];
  std::vector<Entry> entries;
  entries.reserve(index.size());
  for (const auto& [hash, place] : index) {
    if (hash >= first_hash) entries.push_back(EntryAt(hash, place));
  }
  const auto by_hash = [](const Entry& a, const Entry& b) { return a.hash < b.hash; };
  if (limit < entries.size()) {
    std::nth_element(entries.begin(), entries.begin() + static_cast<ptrdiff_t>(limit),
                     entries.end(), by_hash);
    entries.resize(limit);
  }
  std::sort(entries.begin(), entries.end(), by_hash);
  return entries;
}

absl::StatusOr<std::unique_ptr<WriteBuffer>> WriteBuffer::Create(size_t capacity_bytes,
                                                                 uint32_t shards) {
  HOTROW_ASSIGN_OR_RETURN(MappedMemory memory,
                          MappedMemory::Create(capacity_bytes + storage::kMaxRecordBytes));
  return std::unique_ptr<WriteBuffer>(new WriteBuffer(std::move(memory), capacity_bytes, shards));
}

void WriteBuffer::Put(uint64_t generation, uint32_t row_floats, std::span<const Key> keys,
                      const float* rows, const storage::WriteTime* times) {
  constexpr size_t kAhead = 8;
  // All of a table's indexes double at about the same time. Charging each key for an index that
  // has just done so keeps that from overshooting the capacity.
  constexpr size_t kIndexBytesPerKey = 40;
  auto* const base = reinterpret_cast<float*>(memory_.data());
  const auto [place, is_new] = tables_.try_emplace(generation);
  Rows& table = place->second;
  if (is_new) {
    table.base_ = base;
    table.row_floats_ = row_floats;
    table.shards_.resize(shards_);
    index_bytes_ += shards_ * sizeof(Rows::Index);
  }
  // A row is copied some keys after its place was found, and has been prefetched meanwhile.
  constexpr uint32_t kLineFloats = 16;
  constexpr uint32_t kPrefetchedFloats = 8 * kLineFloats;
  float* places[kAhead];
  const auto copy = [&](size_t i) {
    memcpy(places[i % kAhead], rows + i * row_floats, row_floats * sizeof(float));
  };
  for (size_t i = 0; i < keys.size(); ++i) {
    if (i + kAhead < keys.size()) {
      const uint64_t coming = HashKey(keys[i + kAhead]);
      table.shards_[ShardOfHash(coming, shards_)].prefetch(coming);
    }
    const uint64_t hash = HashKey(keys[i]);
    const auto [entry, inserted] = table.shards_[ShardOfHash(hash, shards_)].try_emplace(hash);
    if (inserted) index_bytes_ += kIndexBytesPerKey;
    entry->second.time = times != nullptr ? times[i] : storage::kUntimed;
    if (rows == nullptr) {
      entry->second.offset = Rows::kErased;
      continue;
    }
    if (entry->second.offset == Rows::kErased) {
      entry->second.offset = static_cast<uint32_t>(used_floats_);
      used_floats_ += row_floats;
      HOTROW_CHECK(used_floats_ * sizeof(float) <= memory_.size());
    }
    float* const row = base + entry->second.offset;
    for (size_t at = 0; at < std::min(row_floats, kPrefetchedFloats); at += kLineFloats) {
      __builtin_prefetch(row + at, 1);
    }
    if (i >= kAhead) copy(i - kAhead);
    places[i % kAhead] = row;
  }
  for (size_t i = keys.size() - std::min(keys.size(), kAhead); rows && i < keys.size(); ++i)
    copy(i);

  // Memory kept from a round of wide rows gives way to the index of a round of narrow ones.
  resident_bytes_ = std::max(resident_bytes_, used_floats_ * sizeof(float));
  const size_t allowed = std::max(used_floats_ * sizeof(float),
                                  capacity_bytes_ - std::min(capacity_bytes_, index_bytes_));
  if (resident_bytes_ > allowed + 2 * kMiB) ReleaseAbove(allowed);
}

void WriteBuffer::ReleaseAbove(size_t bytes) {
  if (resident_bytes_ <= bytes) return;
  memory_.Release(bytes, memory_.size() - bytes);
  resident_bytes_ = bytes;
}

void WriteBuffer::Clear() {
  tables_.clear();
  used_floats_ = 0;
  index_bytes_ = 0;
}

const WriteBuffer::Rows* WriteBuffer::FindTable(uint64_t generation) const {
  const auto found = tables_.find(generation);
  return found != tables_.end() ? &found->second : nullptr;
}

}  // namespace hotrow::engine
