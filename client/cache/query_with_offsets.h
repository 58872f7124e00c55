#ifndef HOTROW_CLIENT_CACHE_QUERY_WITH_OFFSETS_H_
#define HOTROW_CLIENT_CACHE_QUERY_WITH_OFFSETS_H_

#include <cstdint>
#include <numeric>
#include <vector>

#include "client/cache/cache_device.h"

namespace hotrow::internal {

// A query in which offsets take the place of lengths in host memory, as passes are cut by those.
class QueryWithOffsets {
 public:
  explicit QueryWithOffsets(const CacheDevice::Query& given) : query_(given) {}

  // For a part whose offsets or lengths are in host memory, and have been checked.
  void Convert(size_t part) {
    const OffsetArray given = query_.parts[part].offsets;
    if (!given.are_lengths()) return;
    if (parts_.empty()) {
      parts_.assign(query_.parts.begin(), query_.parts.end());
      query_.parts = parts_;
    }
    std::vector<int64_t>& offsets = offsets_.emplace_back(given.size());
    given.Visit([&](auto lengths) {
      std::exclusive_scan(lengths.begin(), lengths.end(), offsets.begin(), int64_t{0});
    });
    parts_[part].offsets = offsets;
  }

  const CacheDevice::Query& get() const { return query_; }

 private:
  CacheDevice::Query query_;
  std::vector<CacheDevice::Part> parts_;
  std::vector<std::vector<int64_t>> offsets_;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CACHE_QUERY_WITH_OFFSETS_H_
