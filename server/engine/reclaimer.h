#ifndef HOTROW_SERVER_ENGINE_RECLAIMER_H_
#define HOTROW_SERVER_ENGINE_RECLAIMER_H_

#include <memory>
#include <optional>
#include <set>
#include <thread>
#include <vector>

#include "common/mutex.h"
#include "server/storage/row_store.h"

namespace hotrow::engine {

// A thread that gives back the disk space of dropped tables, of shards that have moved away and of
// expired rows. It looks once at the start, for what a stop has interrupted, and again whenever it
// is woken or an attempt has failed. Thread-safe.
class Reclaimer {
 public:
  explicit Reclaimer(storage::RowStore& ssd) : ssd_(ssd), thread_([this] { Run(); }) {}
  ~Reclaimer();

  void Wake(std::optional<storage::Shard> vacated = std::nullopt);
  // For rows whose erasure has reached the SSD.
  void NoteErased(uint64_t bytes);
  // For a vacated shard that is being filled again.
  void Spare(storage::Shard shard);
  // Lets go of what takes long to destroy, such as a table with many rows in the host tier.
  void Dispose(std::shared_ptr<const void> garbage);

 private:
  void Run();

  storage::RowStore& ssd_;
  Mutex mutex_;
  CondVar changed_;
  bool wanted_ ABSL_GUARDED_BY(mutex_) = true;
  std::set<storage::Shard> vacated_ ABSL_GUARDED_BY(mutex_);
  uint64_t erased_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<std::shared_ptr<const void>> garbage_ ABSL_GUARDED_BY(mutex_);
  Deadline not_before_ ABSL_GUARDED_BY(mutex_) = Deadline::After({});
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_RECLAIMER_H_
