#ifndef HOTROW_TESTS_COMMON_TAGGED_TABLE_H_
#define HOTROW_TESTS_COMMON_TAGGED_TABLE_H_

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "common/row_cache/row_cache.h"
#include "tests/support/status_matchers.h"

namespace hotrow::test {

inline std::vector<Key> KeysFrom(Key first, size_t count, Key stride = 1) {
  std::vector<Key> keys(count);
  for (size_t i = 0; i < count; ++i) keys[i] = first + i * stride;
  return keys;
}

// A table whose rows tell their key: every value is the key's tag plus the row's version.
class TaggedTable {
 public:
  TaggedTable(RowCache& cache, size_t dim)
      : cache_(cache), dim_(dim), table_(Must(cache.AddTable(dim))) {}

  void Put(std::span<const Key> keys, int version = 0,
           RowCache::WhenFull when_full = RowCache::WhenFull::kEvict, uint64_t stamp = 0) {
    std::vector<float> rows;
    for (const Key key : keys)
      rows.insert(rows.end(), dim_, Tag(key) + static_cast<float>(version));
    cache_.Put(*table_, keys, rows.data(), when_full, stamp);
  }

  void Erase(std::span<const Key> keys) { cache_.Erase(*table_, keys); }

  // The version of each key's row, or -1 for a miss. Fails the test on a torn or foreign row.
  std::vector<int> Versions(std::span<const Key> keys, uint64_t oldest_stamp = 0) {
    std::vector<float> rows(keys.size() * dim_);
    std::vector<size_t> misses;
    cache_.Lookup(*table_, keys, dim_, rows.data(), misses, {StampFloor::At(oldest_stamp)});
    std::vector<int> versions(keys.size());
    for (const size_t miss : misses) versions[miss] = -1;
    for (size_t i = 0; i < keys.size(); ++i) {
      if (versions[i] == -1) continue;
      const std::span row(&rows[i * dim_], dim_);
      versions[i] = static_cast<int>(row[0] - Tag(keys[i]));
      if (versions[i] < 0 || versions[i] >= kVersions ||
          std::count(row.begin(), row.end(), row[0]) != static_cast<ptrdiff_t>(dim_)) {
        ADD_FAILURE() << "a torn or foreign row for key " << keys[i];
      }
    }
    return versions;
  }

  // Looks up, puts what missed, and returns the share of hits.
  double ReadThrough(std::span<const Key> keys) {
    size_t hits = 0;
    for (size_t begin = 0; begin < keys.size(); begin += 1024) {
      const auto batch = keys.subspan(begin, std::min<size_t>(1024, keys.size() - begin));
      const std::vector<int> versions = Versions(batch);
      std::vector<Key> missed;
      for (size_t i = 0; i < batch.size(); ++i) {
        if (versions[i] < 0) missed.push_back(batch[i]);
      }
      hits += batch.size() - missed.size();
      Put(missed);
    }
    return static_cast<double>(hits) / static_cast<double>(keys.size());
  }

  static constexpr int kVersions = 1 << 14;

 private:
  float Tag(Key key) const { return static_cast<float>(HashKey(key + dim_) % 1024 * kVersions); }

  RowCache& cache_;
  const size_t dim_;
  std::unique_ptr<RowCache::Table> table_;
};

}  // namespace hotrow::test

#endif  // HOTROW_TESTS_COMMON_TAGGED_TABLE_H_
