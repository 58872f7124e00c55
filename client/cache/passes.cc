#include "client/cache/passes.h"

#include <algorithm>

#include "common/mapped_memory.h"
#include "common/status.h"

namespace hotrow::internal {
namespace {

size_t AlignedWords(size_t words) { return RoundUp(words, Scratch::kWordStep); }

// How many of `wanted` items, at `each`, fit in `room`.
size_t Fitting(size_t wanted, size_t room, size_t each) {
  return each == 0 ? wanted : std::min(wanted, room / each);
}

}  // namespace

Scratch Passes::Next(PerPart<Slice>& slices) {
  slices.clear();
  next_.at = {};
  while (!done() && slices.size() < kMostSlices && Fit()) {
    slices.push_back(next_);
    if (!Advance()) break;
  }
  HOTROW_CHECK(!slices.empty());
  return next_.at;
}

bool Passes::Fit() {
  const PartNeeds& part = parts_[next_.part];
  const size_t staging = room_.staged_words - next_.at.staged_words;
  next_.keys = Fitting(std::min(part.keys - next_.first_key, room_.keys - next_.at.keys),
                       room_.gathered_words - next_.at.gathered_words, part.gathered_words);
  if (part.bags == 0) next_.keys = Fitting(next_.keys, staging, part.staged_words);
  if (next_.keys == 0 && next_.first_key < part.keys) return false;
  next_.bags = part.bags;
  if (part.offsets.empty()) return true;

  // A slice takes one offset more than it has bags, for the end of the last.
  const size_t offsets = room_.offsets - next_.at.offsets;
  if (offsets < 2) return false;
  next_.bags =
      Fitting(std::min(part.bags - next_.first_bag, offsets - 1), staging, part.staged_words);
  const size_t end_bag = next_.first_bag + next_.bags;
  const size_t their_end = end_bag < part.bags ? part.offsets[end_bag] : part.keys;
  if (next_.bags == 0) return false;
  next_.keys = std::min(next_.keys, their_end - next_.first_key);
  const auto end_key = static_cast<int64_t>(next_.first_key + next_.keys);
  if (next_.first_key + next_.keys < their_end) {
    next_.bags = part.offsets.subspan(next_.first_bag, next_.bags).Visit([&](auto starts) {
      return std::ranges::lower_bound(starts, end_key) - starts.begin();
    });
  }
  return true;
}

bool Passes::Advance() {
  const PartNeeds& part = parts_[next_.part];
  next_.at.keys += next_.keys;
  next_.at.gathered_words += AlignedWords(next_.keys * part.gathered_words);
  next_.at.staged_words +=
      AlignedWords((part.bags == 0 ? next_.keys : next_.bags) * part.staged_words);
  next_.first_key += next_.keys;
  bool ended = next_.first_key == part.keys;
  if (!part.offsets.empty()) {
    next_.at.offsets += next_.bags + 1;
    next_.first_bag += next_.bags;
    const size_t last_bags_end =
        next_.first_bag < part.bags ? part.offsets[next_.first_bag] : part.keys;
    if (next_.first_key < last_bags_end) --next_.first_bag;
    ended = next_.first_bag == part.bags;
  }
  if (ended) {
    next_ = {.part = next_.part + 1, .at = next_.at};
    SkipEmptyParts();
  }
  return ended;
}

void Passes::SkipEmptyParts() {
  while (!done() && parts_[next_.part].keys == 0 && parts_[next_.part].bags == 0) ++next_.part;
}

absl::Status ForEachFetch(std::span<const SliceMisses> misses, size_t room_words,
                          absl::FunctionRef<absl::Status(std::span<const MissRun>)> fetch) {
  std::vector<MissRun> runs;
  MissRun run;
  while (run.slice < misses.size()) {
    const SliceMisses& slice = misses[run.slice];
    run.count = Fitting(slice.keys - run.first, room_words - run.word_at, slice.words);
    if (run.count > 0) runs.push_back(run);
    run.first += run.count;
    run.key_at += run.count;
    run.word_at += AlignedWords(run.count * slice.words);
    if (run.first == slice.keys) {
      ++run.slice;
      run.first = 0;
      continue;
    }
    HOTROW_CHECK(!runs.empty());
    HOTROW_RETURN_IF_ERROR(fetch(runs));
    runs.clear();
    run.key_at = run.word_at = 0;
  }
  return runs.empty() ? absl::OkStatus() : fetch(runs);
}

}  // namespace hotrow::internal
