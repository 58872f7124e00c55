#ifndef HOTROW_SERVER_ENGINE_DIRECTORY_ENGINE_H_
#define HOTROW_SERVER_ENGINE_DIRECTORY_ENGINE_H_

#include <memory>

#include "server/engine/engine.h"

namespace hotrow::engine {

// Puts the engine's parts together on a directory, and hands each call to the part whose job it is.
// The options must be valid and complete, as Engine::Open makes them.
absl::StatusOr<std::unique_ptr<LocalEngine>> OpenDirectoryEngine(EngineOptions options);

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_DIRECTORY_ENGINE_H_
