#ifndef HOTROW_SERVER_ENGINE_EXPIRER_H_
#define HOTROW_SERVER_ENGINE_EXPIRER_H_

#include <functional>
#include <map>
#include <optional>
#include <thread>
#include <vector>

#include "common/stop_signal.h"
#include "common/throttle.h"
#include "server/engine/engine_replicas.h"

namespace hotrow::engine {

// A thread that sweeps the tables that have a ttl. It scans the shards that this node leads, a
// stretch at a time, and hands the rows that look expired to an ordinary write, which checks them
// again in its turn. It also sees to it that erased rows leave the disk, on a backup too.
//
// It passes over a table for as long as that has a write lease which has not lapsed, or a hold. In
// a table of a model, rows age only up to the latest write, so one that nobody writes keeps them.
// When it leaves the model they go on ageing from there, since workers may still serve them.
//
// It keeps nothing that matters: after a restart or a failover a shard is simply swept again.
class Expirer {
 public:
  // How the node's writes are put in order.
  struct Writer {
    std::function<std::vector<bool>()> shards_led;
    std::function<absl::Status(PreparedWrite, Deadline)> write;
  };

  Expirer(EngineParts parts, storage::RowStore& ssd, Writer writer);
  ~Expirer();

 private:
  // How far a table's sweeps have come.
  struct Progress {
    std::vector<uint64_t> swept_ms;  // By shard: when its last whole sweep began.
    uint32_t shard = 0;
    std::optional<uint64_t> next_hash;  // Set while `shard` is being swept.
    uint64_t began_ms = 0;
    storage::WriteTime latest_write = storage::kUntimed;  // That any sweep has seen.
    uint64_t in_model_ms = 0;  // When the table was last seen in a model.
  };

  void Run();
  // A stretch of each table that is due, so that a large one does not hold up the others. Returns
  // whether there may be more to do.
  bool SweepTables();
  static bool ChooseShard(const TableSpec& spec, const std::vector<bool>& led, uint64_t now_ms,
                          Progress& progress);
  absl::Status SweepStretch(const TablePtr& table, uint64_t now_ms, Progress& progress);
  void ReclaimSpace();

  const EngineParts parts_;
  storage::RowStore& ssd_;
  const Writer writer_;

  // The thread's own.
  std::map<uint64_t, Progress> progress_;  // By generation.
  std::optional<uint64_t> erased_bytes_;   // Unset until some table has a ttl.
  Deadline::Clock::duration owed_rest_{};
  Throttle warnings_{std::chrono::minutes(1)};

  StopSignal stop_;
  std::thread thread_;
};

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_EXPIRER_H_
