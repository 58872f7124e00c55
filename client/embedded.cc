#include "client/embedded.h"

#include "server/engine/engine.h"

namespace hotrow::internal {

absl::StatusOr<std::unique_ptr<Backend>> OpenEmbedded(std::string_view directory,
                                                      const StoreOptions& options) {
  return engine::Engine::Open({.directory = std::string(directory),
                               .memory_bytes = options.memory_bytes,
                               .durability = options.durability,
                               .threads = options.threads,
                               .embedded = true,
                               .checkpoint_directory = options.checkpoint_directory});
}

}  // namespace hotrow::internal
