#include "server/cluster/unopened_directory.h"

#include <algorithm>
#include <filesystem>

#include "common/status.h"
#include "server/storage/catalog_file.h"

namespace hotrow::cluster {

absl::StatusOr<UnopenedDirectory> UnopenedDirectory::Inspect(
    const engine::EngineOptions& engine_options, const ClusterOptions& options) {
  const storage::Directory directory(
      engine_options.file_system ? engine_options.file_system : rocksdb::FileSystem::Default(),
      engine_options.directory);
  UnopenedDirectory found;
  found.path_ = directory.path();
  std::optional<storage::Catalog> catalog;
  if (std::error_code error; std::filesystem::is_directory(found.path_, error)) {
    HOTROW_ASSIGN_OR_RETURN(found.names_, directory.List());
    HOTROW_ASSIGN_OR_RETURN(catalog, ReadCatalog(directory));
  }
  found.had_store_ = catalog.has_value();
  Applicant& applicant = found.applicant_;
  applicant.shards = engine_options.shards;
  if (catalog) {
    applicant.shards = engine_options.shards.value_or(catalog->shards);
    applicant.has_data = !catalog->tables.empty();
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
    for (const fs::directory_entry& entry : fs::directory_iterator(path_)) {
      const std::string name = entry.path().filename();
      if (!names_ || std::count(names_->begin(), names_->end(), name) == 0) fs::remove_all(entry);
    }
    if (!names_) fs::remove(path_);
  } catch (const fs::filesystem_error& error) {
    return Error(absl::StatusCode::kInternal, "cannot remove the new store in {}: {}", Quote(path_),
                 error.code().message());
  }
  return absl::OkStatus();
}

}  // namespace hotrow::cluster
