#include "hotrow/cache.h"

#include "client/cache/worker_cache.h"

namespace hotrow {

absl::Status Cache::Lookup(std::string_view table, KeyArray keys, RowArray rows,
                           const CacheLookupOptions& options) const {
  return LookupMany({{table, keys, rows}}, options);
}

absl::Status Cache::Lookup(KeyArray keys, RowArray rows, const CacheLookupOptions& options) const {
  return Lookup("", keys, rows, options);
}

absl::Status Cache::LookupMany(std::span<const TableLookup> lookups,
                               const CacheLookupOptions& options) const {
  return cache_->Lookup(lookups, options);
}

absl::StatusOr<uint64_t> Cache::SaveHotKeys(const std::string& path) const {
  return cache_->SaveHotKeys(path);
}

absl::StatusOr<uint64_t> Cache::Preload(const std::string& path, const CallOptions& options) const {
  return cache_->Preload(path, options);
}

uint64_t Cache::changes() const { return cache_->changes(); }

CacheStats Cache::stats() const { return cache_->stats(); }

}  // namespace hotrow
