#include "client/cuda/slot_allocator.h"

#include <algorithm>
#include <bit>

#include "common/status_macros.h"

namespace hotrow::gpu {

SlotAllocator::SlotAllocator(const Geometry& geometry)
    : arena_units_(geometry.arena_units),
      page_units_(geometry.page_units),
      pages_((arena_units_ + page_units_ - 1) / page_units_),
      unowned_(pages_.size()) {
  for (const uint32_t units : geometry.slot_units) classes_.push_back({.units = units});
}

uint64_t SlotAllocator::Provide(uint32_t size_class, uint64_t wanted) {
  // From the top, so that an offset that overflowed would show at once, not when the cache fills.
  while (classes_[size_class].free < wanted && unowned_ > 0) Assign(--unowned_, size_class);
  return classes_[size_class].free;
}

void SlotAllocator::Take(uint32_t size_class, std::span<Slot> slots) {
  SizeClass& owner = classes_[size_class];
  HOTROW_CHECK(slots.size() <= owner.free);
  owner.free -= slots.size();
  size_t word = 0;
  for (Slot& slot : slots) {
    const uint32_t number = owner.pages_with_free.back();
    Page& page = pages_[number];
    while (page.free_bits[word] == 0) ++word;
    uint64_t& bits = page.free_bits[word];
    slot =
        FirstSlot(number) + SlotSpacing(owner.units).OffsetOf(word * 64 + std::countr_zero(bits));
    bits &= bits - 1;
    if (--page.free == 0) {
      owner.pages_with_free.pop_back();
      word = 0;
    }
  }
}

void SlotAllocator::Release(Slot slot) {
  const uint32_t number = slot / page_units_;
  Page& page = pages_[number];
  SizeClass& owner = classes_[*page.owner];
  const uint32_t index = SlotSpacing(owner.units).IndexAt(slot - FirstSlot(number));
  const uint64_t bit = uint64_t{1} << index % 64;
  HOTROW_CHECK((page.free_bits[index / 64] & bit) == 0);
  page.free_bits[index / 64] |= bit;
  ++page.free;
  if (page.heir) {
    if (page.free == page.slots) Assign(number, *page.heir);
    return;
  }
  ++owner.free;
  if (page.free == 1) owner.pages_with_free.push_back(number);
}

uint32_t SlotAllocator::NextRuns(uint32_t size_class, std::span<SlotRun> runs) {
  constexpr uint32_t kRunSlots = kLineUnits;
  SizeClass& owner = classes_[size_class];
  uint32_t count = 0;
  for (uint64_t covered = 0; count < runs.size() && covered < owner.slots; ++count) {
    owner.hand_page %= owner.pages.size();
    const uint32_t number = owner.pages[owner.hand_page];
    const uint32_t length = std::min(kRunSlots, pages_[number].slots - owner.hand_slot);
    runs[count] = {FirstSlot(number) + SlotSpacing(owner.units).OffsetOf(owner.hand_slot), length,
                   owner.units};
    covered += length;
    owner.hand_slot += length;
    if (owner.hand_slot == pages_[number].slots) {
      owner.hand_slot = 0;
      ++owner.hand_page;
    }
  }
  return count;
}

std::optional<SlotRun> SlotAllocator::NextRivalPage(uint32_t size_class) {
  if (classes_.size() == 1) return std::nullopt;
  for (size_t tried = 0; tried < pages_.size(); ++tried) {
    rival_hand_ = (rival_hand_ + 1) % pages_.size();
    const Page& page = pages_[rival_hand_];
    if (page.owner && page.owner != size_class && !page.heir &&
        SlotsThatFit(rival_hand_, size_class) > 0) {
      return SlotRun{FirstSlot(rival_hand_), page.slots, classes_[*page.owner].units};
    }
  }
  return std::nullopt;
}

void SlotAllocator::Transfer(const SlotRun& run, uint32_t heir) {
  const uint32_t number = run.first / page_units_;
  Page& page = pages_[number];
  SizeClass& owner = classes_[*page.owner];
  owner.slots -= page.slots;
  owner.free -= page.free;
  std::erase(owner.pages, number);
  std::erase(owner.pages_with_free, number);
  owner.hand_slot = 0;
  page.heir = heir;
  if (page.free == page.slots) Assign(number, heir);
}

uint32_t SlotAllocator::SlotsThatFit(uint32_t page, uint32_t size_class) const {
  return SlotSpacing(classes_[size_class].units)
      .CountIn(std::min<uint64_t>(page_units_, arena_units_ - FirstSlot(page)));
}

void SlotAllocator::Assign(uint32_t number, uint32_t size_class) {
  Page& page = pages_[number];
  page.owner = size_class;
  page.heir.reset();
  page.slots = page.free = SlotsThatFit(number, size_class);
  page.free_bits.assign(page.slots / 64, ~uint64_t{0});
  page.free_bits.push_back((uint64_t{1} << page.slots % 64) - 1);
  if (page.slots == 0) return;  // The last page can be that short.

  SizeClass& owner = classes_[size_class];
  owner.slots += page.slots;
  owner.free += page.slots;
  owner.pages.push_back(number);
  owner.pages_with_free.push_back(number);
}

}  // namespace hotrow::gpu
