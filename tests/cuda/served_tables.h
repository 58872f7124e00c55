#ifndef HOTROW_TESTS_CUDA_SERVED_TABLES_H_
#define HOTROW_TESTS_CUDA_SERVED_TABLES_H_

#include <optional>
#include <random>

#include "client/remote/remote_backend.h"
#include "client/session.h"
#include "hotrow/hotrow.h"
#include "server/service/server.h"
#include "tests/cuda/checked_rows.h"
#include "tests/cuda/devices.h"
#include "tests/support/eventually.h"
#include "tests/support/stall_free_clock.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace hotrow::internal {

class StorePeer {
 public:
  // A client of the server at `address`, whose caches go by `clock`.
  static Store Open(const std::string& address, std::shared_ptr<TimeSource> clock) {
    const StoreOptions options;
    auto backend =
        test::Must(OpenRemote(address, options, test::Must(DeadlineAfter(options.timeout))));
    return Store(std::make_shared<Session>(std::move(backend), /*survives_fork=*/true,
                                           options.timeout, std::move(clock)));
  }
};

}  // namespace hotrow::internal

namespace hotrow::test {

// Returns when the feed follows all of the cache's shards, and vouches for all rows that are
// fetched from then on. It does not for those of the millisecond in which it began.
template <typename AnyCache>
void AwaitVouchingFeed(const AnyCache& cache, uint32_t shards, internal::TimeSource& clock) {
  AwaitTrue("the feed", [&] { return cache.stats().fresh_shards == shards; });
  clock.SleepFor(std::chrono::milliseconds(1));
}

inline std::vector<float> RandomValues(size_t count, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

// What pooling must give, to the bit: each bag's rows added in order.
inline std::vector<float> Pooled(const std::vector<float>& rows, size_t dim,
                                 const std::vector<int64_t>& offsets, Pooling pooling,
                                 const std::vector<float>& weights = {}) {
  std::vector<float> sums(offsets.size() * dim);
  for (size_t bag = 0; bag < offsets.size(); ++bag) {
    const int64_t end = bag + 1 < offsets.size() ? offsets[bag + 1] : rows.size() / dim;
    for (size_t column = 0; column < dim; ++column) {
      float& sum = sums[bag * dim + column];
      for (int64_t i = offsets[bag]; i < end; ++i)
        sum += (weights.empty() ? 1 : weights[i]) * rows[i * dim + column];
      if (pooling == Pooling::kMean && end > offsets[bag])
        sum /= static_cast<float>(end - offsets[bag]);
    }
  }
  return sums;
}

// A server of four shards in this process, with one client that writes and one that reads.
class ServedTest : public DeviceTest {
 protected:
  static constexpr uint32_t kShards = 4;

  // The reader's caches go by `clock`, and deadlines by a StallFreeClock unless `in_real_time`.
  explicit ServedTest(
      std::shared_ptr<internal::TimeSource> clock = std::make_shared<internal::TimeSource>(),
      bool in_real_time = false)
      : reader_clock_(std::move(clock)) {
    if (!in_real_time) stall_free_clock_.emplace();
    options_.engine.directory = dir_ / "server";
    options_.engine.memory_bytes = 32 * kMiB;
    options_.engine.shards = kShards;
    Start();
    options_.listen = server_->address();
    writer_store_ = Must(Store::Open("hotrow://" + server_->address().ToString()));
    reader_store_ = internal::StorePeer::Open(server_->address().ToString(), reader_clock_);
  }

  void Start() { server_ = Must(service::Server::Start(options_)); }
  void Crash() { server_.reset(); }

  // Keys below `stored` have random rows.
  Table FilledTable(const std::string& name, uint32_t dim, Dtype dtype = Dtype::kFp32,
                    size_t stored = 100) const {
    Table table = Must(writer_store_->CreateTable(name, {.dim = dim, .dtype = dtype}));
    EXPECT_OK(table.Assign(KeyRange(0, stored), RandomValues(stored * dim, dim)));
    return table;
  }

  // The feed vouches for all rows that are fetched after this.
  Cache CacheOf(const std::vector<std::string>& tables, uint64_t size_bytes = kMiB,
                double max_staleness = 3600, std::optional<Seconds> outage_staleness = {}) const {
    Cache cache = Must(reader_store_->CreateCache(
        tables, {size_bytes, on_cpu() ? "cpu" : "cuda", Seconds(max_staleness), outage_staleness}));
    AwaitFeed(cache);
    return cache;
  }

  void AwaitFeed(const Cache& cache) const { AwaitVouchingFeed(cache, kShards, *reader_clock_); }

  // Looks keys up, which must give the store's rows, and returns how many missed.
  static uint64_t MissesOf(const Cache& cache, const Table& table, const std::vector<Key>& keys) {
    const uint64_t before = cache.stats().misses;
    std::vector<float> rows(keys.size() * table.dim());
    EXPECT_OK(cache.Lookup(table.name(), keys, rows));
    EXPECT_TRUE(rows == Must(table.Lookup(keys)));
    return cache.stats().misses - before;
  }

  std::optional<StallFreeClock> stall_free_clock_;
  const std::shared_ptr<internal::TimeSource> reader_clock_;
  TempDir dir_;
  service::ServerOptions options_ = {.listen = {"127.0.0.1", 0}};
  std::unique_ptr<service::Server> server_;
  std::optional<Store> writer_store_;
  std::optional<Store> reader_store_;
};

}  // namespace hotrow::test

#endif  // HOTROW_TESTS_CUDA_SERVED_TABLES_H_
