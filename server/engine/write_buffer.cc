#include "server/engine/write_buffer.h"

#include <algorithm>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "common/key_hash.h"
#include "common/prefetch.h"
#include "common/status_macros.h"
#include "server/storage/log_segment.h"

namespace hotrow::engine {
namespace {

constexpr uint32_t kLineFloats = 16;

// Copies whole cache lines without first reading those that they replace, which halves the traffic
// to memory. Other threads may read them after EndStreaming.
void StreamLines(const float* from, size_t floats, float* to) {
#if defined(__SSE2__) && !defined(__SANITIZE_THREAD__)
  for (size_t i = 0; i < floats; i += 4) _mm_stream_ps(to + i, _mm_loadu_ps(from + i));
#else
  std::copy_n(from, floats, to);
#endif
}

void EndStreaming() {
#ifdef __SSE2__
  _mm_sfence();
#endif
}

}  // namespace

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
  const bool whole_lines = row_floats % kLineFloats == 0;
  if (whole_lines && rows != nullptr) used_floats_ = RoundUp(used_floats_, kLineFloats);
  // Each pass over a block loads what the one before it prefetched.
  constexpr size_t kBlock = 32;
  uint64_t hashes[kBlock];
  float* places[kBlock];
  for (size_t first = 0; first < keys.size(); first += kBlock) {
    const size_t count = std::min(kBlock, keys.size() - first);
    for (size_t i = 0; i < count; ++i) {
      hashes[i] = HashKey(keys[first + i]);
      table.shards_[ShardOfHash(hashes[i], shards_)].prefetch(hashes[i]);
    }
    for (size_t i = 0; i < count; ++i) {
      const auto [entry, inserted] =
          table.shards_[ShardOfHash(hashes[i], shards_)].try_emplace(hashes[i]);
      if (inserted) index_bytes_ += kIndexBytesPerKey;
      entry->second.time = times != nullptr ? times[first + i] : storage::kUntimed;
      if (rows == nullptr) {
        entry->second.offset = Rows::kErased;
        continue;
      }
      if (entry->second.offset == Rows::kErased) {
        entry->second.offset = static_cast<uint32_t>(used_floats_);
        used_floats_ += row_floats;
        HOTROW_CHECK(used_floats_ * sizeof(float) <= memory_.size());
      }
      places[i] = base + entry->second.offset;
      if (!whole_lines) PrefetchRow(places[i], row_floats);
    }
    for (size_t i = 0; i < count && rows != nullptr; ++i) {
      const float* const row = rows + (first + i) * row_floats;
      if (whole_lines) {
        StreamLines(row, row_floats, places[i]);
      } else {
        std::copy_n(row, row_floats, places[i]);
      }
    }
  }
  EndStreaming();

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
