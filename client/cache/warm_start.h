#ifndef HOTROW_CLIENT_CACHE_WARM_START_H_
#define HOTROW_CLIENT_CACHE_WARM_START_H_

#include <map>
#include <optional>
#include <string>

#include "client/cache/row_keeper.h"

namespace hotrow::internal {

// The names that lookups use, with their tables' positions in the device. A table may have several.
using TableNames = std::map<std::string, uint32_t, std::less<>>;

// Fetches keys into a cache, and passes over those of a table that it has found no more room for.
// It evicts nothing. Not thread-safe.
class Warmer {
 public:
  // The references must outlive it. The time-out is for each request.
  Warmer(const TableNames& names, RowKeeper& keeper, Session& session,
         std::optional<Seconds> timeout)
      : names_(names),
        keeper_(keeper),
        session_(session),
        timeout_(timeout),
        is_full_(names.size()) {}

  // These take the most used keys first, and return how many they fetched.
  absl::StatusOr<uint64_t> FromFile(const std::string& path);
  // Fails with Cancelled when `go_on`, which is asked between requests, says no.
  absl::StatusOr<uint64_t> FromDevice(CacheDevice& device, const TableNames& its_names,
                                      absl::FunctionRef<bool()> go_on);

 private:
  absl::Status Fetch(uint32_t table, uint8_t uses, std::span<const Key> keys);

  const TableNames& names_;
  RowKeeper& keeper_;
  Session& session_;
  const std::optional<Seconds> timeout_;
  std::vector<bool> is_full_;
  uint64_t fetched_ = 0;
};

// Does Cache::SaveHotKeys.
absl::StatusOr<uint64_t> SaveKeysOf(CacheDevice& device, const TableNames& names,
                                    const std::string& path);

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CACHE_WARM_START_H_
