#include "server/cluster/unopened_directory.h"

#include <algorithm>
#include <filesystem>

#include "common/status.h"
#include "server/storage/catalog_file.h"

namespace hotrow::cluster {
namespace {

// Tables that were dropped have left entries in the shards' logs. The first generation of a store
// is one past a whole millisecond. What this misses is refused once the store is open.
bool HasHadTables(const storage::Catalog& catalog) {
  return !catalog.tables.empty() || catalog.next_generation % 1000 != 1;
}

}  // namespace

absl::StatusOr<UnopenedDirectory> UnopenedDirectory::Inspect(
    const engine::EngineOptions& engine_options, const ClusterOptions& options) {
  const storage::Directory directory(
      engine_options.file_system ? engine_options.file_system : rocksdb::FileSystem::Default(),
      engine_options.directory);
  UnopenedDirectory found;
  found.directory_ = directory;
  absl::StatusOr<std::optional<storage::Catalog>> catalog = std::nullopt;
  if (std::error_code error; std::filesystem::is_directory(directory.path(), error)) {
    HOTROW_ASSIGN_OR_RETURN(found.names_, directory.List());
    catalog = ReadCatalog(directory);
  }
  // A node with a corrupt catalog may still be rebuilt.
  const bool is_node = found.names_ && std::ranges::count(*found.names_, engine::kNodeNote) != 0;
  if (!is_node || !absl::IsDataLoss(catalog.status())) HOTROW_RETURN_IF_ERROR(catalog.status());
  found.had_store_ = !catalog.ok() || catalog->has_value();
  Applicant& applicant = found.applicant_;
  applicant.shards = engine_options.shards;
  if (const std::optional<storage::Catalog> stored = catalog.value_or(std::nullopt)) {
    applicant.shards = engine_options.shards.value_or(stored->shards);
    applicant.has_data = HasHadTables(*stored);
  }
  const auto read_note = [&](std::string_view name) -> absl::StatusOr<std::optional<std::string>> {
    if (!found.names_ || std::count(found.names_->begin(), found.names_->end(), name) == 0) {
      return std::nullopt;
    }
    return directory.ReadChecked(name);
  };
  HOTROW_ASSIGN_OR_RETURN(applicant.identity, ReadIdentity(options, read_note));
  return found;
}

absl::Status UnopenedDirectory::RemoveNewFiles() const {
  namespace fs = std::filesystem;
  try {
    const fs::path path = fs::weakly_canonical(fs::absolute(directory_.path()));
    const storage::Directory directory(directory_.file_system(), path);
    HOTROW_ASSIGN_OR_RETURN(const auto lock, storage::DirectoryLock::Acquire(directory));
    HOTROW_ASSIGN_OR_RETURN(const std::optional<storage::Catalog> catalog, ReadCatalog(directory));
    HOTROW_ASSIGN_OR_RETURN(const bool is_node, directory.Has(engine::kNodeNote));
    // Every opening raises the epoch, so at 1 the engine's was the first.
    if (had_store_ || is_node || !catalog || catalog->epoch != 1 || HasHadTables(*catalog)) {
      return absl::OkStatus();
    }
    for (const std::string_view name :
         std::initializer_list<std::string_view>{kJoiningNote, "rows", "log", "CATALOG", "LOCK"}) {
      if (!names_ || std::count(names_->begin(), names_->end(), name) == 0)
        fs::remove_all(path / name);
    }
    if (!names_ && fs::is_empty(path)) fs::remove(path);
  } catch (const fs::filesystem_error& error) {
    return Error(absl::StatusCode::kInternal, "cannot remove the new store in {}: {}",
                 Quote(directory_.path()), error.code().message());
  }
  return absl::OkStatus();
}

}  // namespace hotrow::cluster
