#include "server/engine/janitor.h"

namespace hotrow::engine {
namespace {

constexpr auto kJanitorTick = std::chrono::milliseconds(250);

}  // namespace

Janitor::~Janitor() {
  stop_.Raise();
  thread_.join();
}

void Janitor::Run() {
  while (stop_.Pause(kJanitorTick)) {
    WatchStages();
    chores_.tidy_checkpoints();
  }
}

// Ticks are counted rather than the clock read, since a process that was paused heard no renewals.
void Janitor::WatchStages() {
  const std::shared_ptr<const CatalogNotes> notes = chores_.notes();
  const std::map<uint64_t, Watched> before = std::exchange(watched_, {});
  for (const Stage& stage : notes->stages) {
    Watched& now = watched_[stage.id] = {stage.renewals};
    const auto known = before.find(stage.id);
    if (known == before.end() || known->second.renewals != stage.renewals) continue;
    now.idle = known->second.idle + kJanitorTick;
    if (now.idle < stage.lifetime) continue;
    const absl::Status removed = chores_.edit([&](const CatalogDraft& catalog) {
      return RemoveIdleStage(stage.id, stage.renewals, catalog);
    });
    // Then the client could not renew it either, and gets some more time.
    if (!removed.ok()) now.idle /= 2;
  }
}

}  // namespace hotrow::engine
