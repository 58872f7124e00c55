#include "client/embedded.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "common/cgroup.h"
#include "common/fork.h"
#include "common/status_macros.h"
#include "server/engine/engine.h"

namespace hotrow::internal {
namespace {

// RocksDB keeps threads for the life of the process that first used it. A forked child has their
// bookkeeping but not the threads, so there its work never runs, and its static destructors hang.
bool RocksDbIsTheParents() {
  static const uint64_t first_use = ForkDepth();
  return first_use != ForkDepth();
}

// Exit handlers run newest first, so this one is registered once RocksDB has made its statics.
void SpareChildrenItsDestructors() {
  const auto leave = [](int status, void* /*unused*/) {
    if (!RocksDbIsTheParents()) return;
    std::fflush(nullptr);
    _exit(status);
  };
  [[maybe_unused]] static const int registered = on_exit(leave, nullptr);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> OpenEmbedded(std::string_view directory,
                                                      const StoreOptions& options) {
  if (RocksDbIsTheParents()) {
    return absl::FailedPreconditionError(
        "this process was forked from one that had opened a store on a directory, and cannot open "
        "one too: start it afresh (\"spawn\" in Python's multiprocessing), or run `hotrow serve`");
  }
  HOTROW_RETURN_IF_ERROR(CheckBudgetFits("the memory budget", options.memory_bytes));
  engine::EngineOptions wanted = {.directory = std::string(directory),
                                  .memory_bytes = options.memory_bytes,
                                  .durability = options.durability,
                                  .threads = options.threads,
                                  .embedded = true,
                                  .checkpoint_directory = options.checkpoint_directory};
  if (options.accept_loss) wanted.accept_loss = absl::OkStatus;
  auto engine = engine::Engine::Open(std::move(wanted));
  if (engine.ok()) SpareChildrenItsDestructors();
  return engine;
}

}  // namespace hotrow::internal
