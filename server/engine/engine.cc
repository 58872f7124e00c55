#include "server/engine/engine.h"

#include <chrono>

#include "common/status.h"
#include "server/engine/directory_engine.h"
#include "server/engine/store_directory.h"
#include "server/storage/log.h"

namespace hotrow::engine {
namespace {

template <typename Clock>
uint64_t ClockMs() {
  const auto now = Clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::milliseconds>(now).count();
}

}  // namespace

absl::StatusOr<std::unique_ptr<LocalEngine>> Engine::Open(EngineOptions options) {
  HOTROW_RETURN_IF_ERROR(ValidateEngineOptions(options));
  HOTROW_ASSIGN_OR_RETURN(options.directory, CanonicalPath(options.directory));
  if (options.checkpoint_directory.empty()) {
    options.checkpoint_directory = fmt::format("{}/{}", options.directory, kCheckpointDirectory);
  } else {
    HOTROW_ASSIGN_OR_RETURN(options.checkpoint_directory,
                            CanonicalPath(options.checkpoint_directory));
  }
  if (!options.file_system) options.file_system = rocksdb::FileSystem::Default();
  if (!options.boot_id) options.boot_id = storage::CurrentBootId();
  if (!options.wall_clock_ms) options.wall_clock_ms = ClockMs<std::chrono::system_clock>;
  if (!options.steady_clock_ms) options.steady_clock_ms = ClockMs<Deadline::Clock>;
  auto engine = std::make_unique<DirectoryEngine>(std::move(options));
  HOTROW_RETURN_IF_ERROR(engine->Start());
  return engine;
}

absl::StatusOr<std::vector<storage::Shard>> ChooseShards(std::span<const uint32_t> indexes,
                                                         uint32_t count) {
  std::vector<storage::Shard> shards;
  for (uint32_t shard = 0; shard < count && indexes.empty(); ++shard)
    shards.push_back(storage::Shard{shard});
  for (const uint32_t index : indexes) {
    if (index >= count) return Invalid("there is no shard {}", index);
    shards.push_back(storage::Shard{index});
  }
  return shards;
}

}  // namespace hotrow::engine
