#ifndef HOTROW_CLIENT_CACHE_WARM_START_H_
#define HOTROW_CLIENT_CACHE_WARM_START_H_

#include <optional>
#include <span>
#include <string>

#include "client/cache/row_keeper.h"

namespace hotrow::internal {

// Do Cache::SaveHotKeys and Cache::Preload. `tables` are the device's, sorted by name.
absl::StatusOr<uint64_t> SaveKeysOf(CacheDevice& device, std::span<const TableInfo> tables,
                                    const std::string& path);
absl::StatusOr<uint64_t> PreloadKeys(const std::string& path, std::span<const TableInfo> tables,
                                     RowKeeper& keeper, Session& session,
                                     std::optional<Seconds> timeout);

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CACHE_WARM_START_H_
