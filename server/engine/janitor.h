#ifndef HOTROW_SERVER_ENGINE_JANITOR_H_
#define HOTROW_SERVER_ENGINE_JANITOR_H_

#include <functional>
#include <map>
#include <memory>
#include <thread>

#include "common/catalog.h"
#include "common/stop_signal.h"
#include "server/engine/catalog_changes.h"

namespace hotrow::engine {

// A thread that removes what clients have abandoned. A stage is abandoned when this has watched it
// go without a renewal for its lifetime, so no two clocks need agree.
class Janitor {
 public:
  // They are called from the thread, until it is destroyed.
  struct Chores {
    std::function<std::shared_ptr<const CatalogNotes>()> notes;
    std::function<absl::Status(CatalogEdit)> edit;
    std::function<void()> tidy_checkpoints;
  };

  explicit Janitor(Chores chores) : chores_(std::move(chores)), thread_([this] { Run(); }) {}
  ~Janitor();

 private:
  struct Watched {
    uint64_t renewals = 0;
    Deadline::Clock::duration idle{};
  };

  void Run();
  void WatchStages();

  const Chores chores_;
  std::map<uint64_t, Watched> watched_;
  StopSignal stop_;
  std::thread thread_;
};

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_JANITOR_H_
