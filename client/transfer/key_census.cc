#include "client/transfer/key_census.h"

#include <set>

#include "absl/container/flat_hash_set.h"
#include "common/key_hash.h"
#include "common/status.h"

namespace hotrow::transfer {

absl::Status KeyCensus::Add(std::span<const Key> keys) {
  for (const Key key : keys) {
    Part& part = parts_[ShardOfHash(HashKey(key), kParts)];
    part.rest.push_back(key);
    if (part.rest.size() < kKeysPerPage) continue;
    part.pages.push_back(scratch_.size());
    HOTROW_RETURN_IF_ERROR(scratch_.Append(part.rest.data(), kKeysPerPage * sizeof(Key)));
    part.rest.clear();
  }
  return absl::OkStatus();
}

absl::StatusOr<KeyCensus::Result> KeyCensus::Finish() const {
  constexpr size_t kMostNamed = 10;
  uint64_t distinct = 0;
  std::set<Key> repeated;
  std::vector<Key> page(kKeysPerPage);
  absl::flat_hash_set<Key> seen;
  const auto count = [&](std::span<const Key> keys) {
    for (const Key key : keys) {
      if (seen.insert(key).second) continue;
      repeated.insert(key);
      if (repeated.size() > kMostNamed) repeated.erase(std::prev(repeated.end()));
    }
  };
  for (const Part& part : parts_) {
    for (const uint64_t offset : part.pages) {
      HOTROW_RETURN_IF_ERROR(scratch_.ReadAt(offset, kKeysPerPage * sizeof(Key), page.data()));
      count(page);
    }
    count(part.rest);
    const size_t size = seen.size();
    distinct += size;
    seen.clear();
    seen.reserve(size);  // The next part has about as many.
  }
  return Result{distinct, {repeated.begin(), repeated.end()}};
}

}  // namespace hotrow::transfer
