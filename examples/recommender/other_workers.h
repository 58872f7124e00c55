#ifndef HOTROW_EXAMPLES_RECOMMENDER_OTHER_WORKERS_H_
#define HOTROW_EXAMPLES_RECOMMENDER_OTHER_WORKERS_H_

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/status.h"

namespace recommender {

// Workers 1 and up, as child processes that die with this one. Fork them before a store is opened
// or a GPU is used, and from the main thread.
class OtherWorkers {
 public:
  OtherWorkers() = default;
  ~OtherWorkers();
  OtherWorkers(const OtherWorkers&) = delete;
  OtherWorkers& operator=(const OtherWorkers&) = delete;

  // Each child waits for Begin, and then calls `work` with its number.
  absl::Status Fork(uint32_t workers, const std::function<absl::Status(uint32_t)>& work);
  void Begin();
  absl::Status Wait();

 private:
  std::vector<pid_t> children_;
  int gate_ = -1;  // The children wait for the end of this pipe.
};

}  // namespace recommender

#endif  // HOTROW_EXAMPLES_RECOMMENDER_OTHER_WORKERS_H_
