#include "client/train/row_directory.h"

#include <algorithm>
#include <bit>

#include "common/status.h"

namespace hotrow::internal {
namespace {

constexpr uint8_t kMostRowUses = 15;
constexpr size_t kMostRowIds = UINT32_MAX;

absl::StatusOr<std::unique_ptr<MappedMemory>> MapZeros(size_t bytes) {
  HOTROW_ASSIGN_OR_RETURN(MappedMemory memory, MappedMemory::Create(bytes));
  return std::make_unique<MappedMemory>(std::move(memory));
}

}  // namespace

absl::Status RowDirectory::Reserve(size_t count) {
  const size_t needed = rows_ + count + 1;
  if (needed > kMostRowIds) {
    return Error(absl::StatusCode::kResourceExhausted, "a rank can cache at most {} rows",
                 kMostRowIds - 1);
  }
  if (needed > capacity_) {
    // Only what is touched is resident, so ample room costs nothing and spares a copy.
    const size_t capacity = std::min(2 * std::max(needed, expected_rows_), kMostRowIds);
    HOTROW_ASSIGN_OR_RETURN(auto memory, MapZeros(capacity * sizeof(Entry)));
    auto* const entries = reinterpret_cast<Entry*>(memory->data());
    if (entries_ != nullptr) std::copy_n(entries_, end_, entries);
    entry_memory_ = std::move(memory);
    entries_ = entries;
    capacity_ = capacity;
  }
  dirty_.resize(std::max(dirty_.size(), needed / 64 + 1));
  // Chains are kept shorter while that takes little memory.
  constexpr size_t kSmallHeads = 2 * 1024 * 1024;
  const size_t heads = std::bit_ceil(std::max(needed, std::min(2 * needed, kSmallHeads)));
  return heads > head_mask_ + 1 ? Rehash(heads) : absl::OkStatus();
}

absl::Status RowDirectory::Rehash(size_t heads) {
  HOTROW_ASSIGN_OR_RETURN(head_memory_, MapZeros(heads * sizeof(RowId)));
  heads_ = reinterpret_cast<RowId*>(head_memory_->data());
  head_mask_ = heads - 1;
  // From the back, so that a chain begins with the rows that came first, which are mostly hotter.
  for (RowId id = end_ - 1; id > 0; --id) {
    Entry& entry = entries_[id];
    if (entry.live) entry.next = std::exchange(HeadOf(entry.table, entry.key), id);
  }
  return absl::OkStatus();
}

void RowDirectory::Pin(uint32_t table, std::span<const Key> keys, RowId* ids, uint32_t* slots,
                       std::vector<RowRef>& added) {
  // A key's head, first entry and second entry are each prefetched this many keys before the next.
  constexpr size_t kStep = 16;
  constexpr size_t kRing = 4 * kStep;
  RowId* heads[kRing];
  for (size_t n = 0; n < keys.size() + 3 * kStep; ++n) {
    if (n < keys.size()) __builtin_prefetch(heads[n % kRing] = &HeadOf(table, keys[n]));
    if (const size_t i = n - kStep; i < keys.size()) Prefetch(*heads[i % kRing]);
    if (const size_t i = n - 2 * kStep; i < keys.size()) {
      const Entry& first = entries_[*heads[i % kRing]];
      Prefetch(first.next & -static_cast<RowId>(first.key != keys[i]));
    }
    if (const size_t i = n - 3 * kStep; i < keys.size()) {
      RowId& head = *heads[i % kRing];
      RowId id = Find(head, table, keys[i]);
      if (id == 0) {
        id = Add(table, keys[i], head);
        added.push_back({keys[i], id, table});
      } else {
        entries_[id].uses = std::min<uint8_t>(entries_[id].uses + 1, kMostRowUses);
      }
      pinned_bytes_ += static_cast<uint64_t>(entries_[id].pins++ == 0) * row_bytes_[table];
      ids[i] = id;
      slots[i] = entries_[id].slot;
    }
  }
}

RowId RowDirectory::Add(uint32_t table, Key key, RowId& head) {
  const RowId id = free_ != 0 ? std::exchange(free_, entries_[free_].next) : end_++;
  entries_[id] = {.key = key,
                  .next = std::exchange(head, id),
                  .slot = kNoSlot,
                  .table = static_cast<uint16_t>(table),
                  .live = true};
  ++rows_;
  bytes_ += row_bytes_[table];
  return id;
}

void RowDirectory::Unpin(std::span<const RowId> ids) {
  constexpr size_t kAhead = 32;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (i + kAhead < ids.size()) __builtin_prefetch(&entries_[ids[i + kAhead]].pins);
    Entry& entry = entries_[ids[i]];
    pinned_bytes_ -= static_cast<uint64_t>(--entry.pins == 0) * row_bytes_[entry.table];
  }
}

RowId RowDirectory::NextVictim() {
  HOTROW_CHECK(pinned_bytes_ < bytes_);
  for (;;) {
    hand_ = hand_ + 1 < end_ ? hand_ + 1 : 1;
    // Remove will need the chain of a row that is to be a victim.
    constexpr RowId kAhead = 24;
    if (end_ - hand_ > kAhead && entries_[hand_ + kAhead].uses == 0) {
      __builtin_prefetch(&HeadOf(entries_[hand_ + kAhead].table, entries_[hand_ + kAhead].key));
    }
    Entry& entry = entries_[hand_];
    if (!entry.live || entry.pins != 0) continue;
    if (entry.uses == 0) return hand_;
    --entry.uses;
  }
}

void RowDirectory::Remove(RowId id) {
  Entry& entry = entries_[id];
  RowId* link = &HeadOf(entry.table, entry.key);
  while (*link != id) link = &entries_[*link].next;
  *link = std::exchange(entry.next, std::exchange(free_, id));
  entry.live = false;
  MarkClean(id);
  --rows_;
  bytes_ -= row_bytes_[entry.table];
}

std::optional<RowId> RowDirectory::FirstDirty(RowId from) const {
  uint64_t mask = ~uint64_t{0} << from % 64;
  for (size_t word = from / 64; word < dirty_.size(); ++word, mask = ~uint64_t{0}) {
    if ((dirty_[word] & mask) != 0) return word * 64 + std::countr_zero(dirty_[word] & mask);
  }
  return std::nullopt;
}

}  // namespace hotrow::internal
