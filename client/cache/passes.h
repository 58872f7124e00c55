#ifndef HOTROW_CLIENT_CACHE_PASSES_H_
#define HOTROW_CLIENT_CACHE_PASSES_H_

#include <cstddef>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "hotrow/cache.h"

namespace hotrow::internal {

// A list with an item for each table of a lookup. With a few, it is not on the heap.
template <typename Item>
using PerPart = absl::InlinedVector<Item, 4>;

// Amounts of a device's scratch memory, or places in it. Those of words are multiples of 4, which
// keeps 16-byte accesses aligned.
struct Scratch {
  static constexpr size_t kWordStep = 4;

  size_t keys = 0;
  size_t offsets = 0;
  size_t gathered_words = 0;  // Packed rows that wait to be unpacked or pooled.
  size_t staged_words = 0;    // Results on their way to the caller.
};

// What a part of a lookup needs of that memory.
struct PartNeeds {
  size_t keys = 0;
  size_t bags = 0;  // 0 without pooling.
  // Empty if the host cannot read them. Every slice then covers all bags, and none is staged.
  OffsetArray offsets;
  size_t gathered_words = 0;  // For each key.
  size_t staged_words = 0;    // For each key, or with pooling each bag.
};

// Consecutive keys of one part, and the bags that they touch.
struct Slice {
  size_t part = 0;
  size_t first_key = 0;
  size_t keys = 0;
  size_t first_bag = 0;
  size_t bags = 0;
  Scratch at;
};

// Cuts a lookup into passes, each of which fits the scratch memory. A pass has at most one slice of
// a part.
class Passes {
 public:
  static constexpr size_t kMostSlices = 1024;

  // `room` must hold one key and one bag of any part.
  Passes(std::span<const PartNeeds> parts, const Scratch& room) : parts_(parts), room_(room) {
    SkipEmptyParts();
  }

  bool done() const { return next_.part == parts_.size(); }

  // Sets `slices` to those of the next pass, and returns what they use.
  Scratch Next(PerPart<Slice>& slices);

 private:
  // Sizes `next_` for the room that is left. Returns false if nothing fits.
  bool Fit();
  // Moves past `next_`. Returns whether that ended its part.
  bool Advance();
  void SkipEmptyParts();

  const std::span<const PartNeeds> parts_;
  const Scratch room_;
  Slice next_;
};

// The distinct keys that a slice missed.
struct SliceMisses {
  size_t keys = 0;
  size_t words = 0;  // For each.
};

// Some of them, and their places in the buffers of one fetch.
struct MissRun {
  size_t slice = 0;
  size_t first = 0;
  size_t count = 0;
  size_t key_at = 0;
  size_t word_at = 0;  // A multiple of 4.
};

// Calls `fetch` with all the runs that fit in `room_words`, until none is left.
absl::Status ForEachFetch(std::span<const SliceMisses> misses, size_t room_words,
                          absl::FunctionRef<absl::Status(std::span<const MissRun>)> fetch);

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CACHE_PASSES_H_
