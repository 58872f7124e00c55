#include "server/engine/store_directory.h"

#include <filesystem>

#include "common/counted.h"
#include "common/status.h"

namespace hotrow::engine {

absl::StatusOr<std::string> CanonicalPath(const std::string& path) {
  std::error_code error;
  std::filesystem::path canonical = std::filesystem::absolute(path, error);
  if (!error) canonical = std::filesystem::weakly_canonical(canonical, error);
  if (error) return Invalid("cannot use directory {}: {}", Quote(path), error.message());
  return (canonical.has_filename() ? canonical : canonical.parent_path()).string();
}

absl::StatusOr<storage::Catalog> ReadOrCreateCatalog(const storage::Directory& directory,
                                                     const EngineOptions& options) {
  HOTROW_ASSIGN_OR_RETURN(std::optional<storage::Catalog> stored, ReadCatalog(directory));
  if (stored) {
    if (options.shards.value_or(stored->shards) == stored->shards) return *std::move(stored);
    return Error(absl::StatusCode::kFailedPrecondition,
                 "the store in {} has {}, not {}: the number is fixed when a store is created",
                 Quote(directory.path()), Counted(stored->shards, "shard"), *options.shards);
  }
  HOTROW_ASSIGN_OR_RETURN(const std::vector<std::string> names, directory.List());
  for (const std::string& name : names) {
    if (name != kRowsDirectory && name != kLogDirectory) continue;
    return Error(absl::StatusCode::kFailedPrecondition,
                 "directory {} has {} but no CATALOG: it is not a store, or its catalog is lost",
                 Quote(directory.path()), Quote(name));
  }
  // Generations start from the clock, so that a client of a store that was wiped and made anew does
  // not find another table under its old number.
  const storage::Catalog catalog = {.shards = options.shards.value_or(options.shards_if_new),
                                    .next_generation = options.wall_clock_ms() * 1000 + 1};
  HOTROW_RETURN_IF_ERROR(WriteCatalog(directory, catalog));
  return catalog;
}

}  // namespace hotrow::engine
