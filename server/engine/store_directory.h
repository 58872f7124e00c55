#ifndef HOTROW_SERVER_ENGINE_STORE_DIRECTORY_H_
#define HOTROW_SERVER_ENGINE_STORE_DIRECTORY_H_

#include <string>
#include <string_view>

#include "server/engine/engine_options.h"
#include "server/storage/catalog_file.h"
#include "server/storage/directory.h"

// Finding a store's directory, or making a store of it.

namespace hotrow::engine {

inline constexpr std::string_view kRowsDirectory = "rows";
inline constexpr std::string_view kLogDirectory = "log";
inline constexpr std::string_view kCheckpointDirectory = "checkpoints";

// One name for one directory, which still holds when the working directory changes.
absl::StatusOr<std::string> CanonicalPath(const std::string& path);

absl::StatusOr<storage::Catalog> ReadOrCreateCatalog(const storage::Directory& directory,
                                                     const EngineOptions& options);

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_STORE_DIRECTORY_H_
