#ifndef HOTROW_TESTS_CUDA_SERVING_LOAD_H_
#define HOTROW_TESTS_CUDA_SERVING_LOAD_H_

#include <atomic>
#include <chrono>
#include <future>
#include <string>
#include <vector>

#include "common/mutex.h"
#include "hotrow/hotrow.h"

namespace hotrow::test {

// Writes self-checking rows and reads them through two caches, one of which serves stale rows in an
// outage, until it is destroyed. It fails the test for a failed call, a torn row, a key that goes
// back in time, a row staler than its cache's bound, or a write of the caches' own client that does
// not show at once.
class ServingLoad {
 public:
  ServingLoad(const std::string& target, const std::string& device);
  ~ServingLoad();

  // Returns when each writer and reader has done some more, or the test has failed.
  void AwaitProgress() const;

  CacheStats strict_stats() const { return caches_[0].cache.stats(); }

 private:
  using Clock = std::chrono::steady_clock;

  struct Acknowledged {
    Clock::time_point when;
    int version;
  };

  struct CheckedCache {
    Cache cache;
    Seconds bound;
    std::vector<int> newest;  // By key: what a lookup has given or this client has written.
  };

  void Write(size_t writer);
  void Read(size_t reader);
  // For each key, the least version that a lookup which starts now may give.
  std::vector<int> Floors(const CheckedCache& checked, const std::vector<Key>& keys);

  std::vector<Table> tables_;  // Through the caches' client, and through another.
  Mutex mutex_;                // For the histories and `newest`.
  std::vector<std::vector<Acknowledged>> histories_;
  std::vector<CheckedCache> caches_;
  std::vector<std::atomic<int>> rounds_;  // By thread.
  std::atomic<bool> done_ = false;
  std::vector<std::future<void>> threads_;
};

}  // namespace hotrow::test

#endif  // HOTROW_TESTS_CUDA_SERVING_LOAD_H_
