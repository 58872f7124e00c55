// The two serving workloads, through the public Cache and a server on loopback, each beside a plain
// gather of the same rows. Keys and results are in device memory, and times run from the call until
// its stream is idle.

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <deque>
#include <future>
#include <numeric>
#include <stdexcept>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "bench/gpu/gather_kernel.h"
#include "bench/gpu/harness.h"
#include "common/key_hash.h"
#include "hotrow/store.h"
#include "server/service/server.h"
#include "tests/cuda/gpu_memory.h"
#include "tests/support/eventually.h"
#include "tests/support/temp_dir.h"

namespace hotrow::bench {
namespace {

// Calls take turns among this many batches, whose rows together exceed the card's L2 cache.
constexpr size_t kServedBatches = 16;

// Row r of table t has the position t * rows + r in the gather's table, and its hash as its key.
std::vector<Key> KeysAt(std::span<const uint64_t> positions) {
  std::vector<Key> keys(positions.size());
  for (size_t i = 0; i < keys.size(); ++i) keys[i] = HashKey(positions[i]);
  return keys;
}

class ServedRows {
 public:
  struct Shape {
    uint32_t tables, rows, dim;
    uint32_t keys;  // Of each table in a batch.
    Pooling pooling;
  };

  // `choose` gives a row's number.
  ServedRows(const Shape& shape, const std::function<uint64_t()>& choose)
      : shape_(shape),
        row_bytes_(uint64_t{shape.tables} * shape.rows * (shape.dim * sizeof(float) + 32)),
        server_(ValueOf(service::Server::Start(ServerOptions()))),
        writer_(Connect()),
        reader_(Connect()),
        table_(size_t{shape.tables} * shape.rows * shape.dim, stream_.get()),
        offsets_(Counting<int64_t>(0, shape.keys), stream_.get()),
        lengths_(std::vector<int32_t>(shape.keys, 1), stream_.get()),
        results_(size_t{shape.tables} * shape.keys * shape.dim, stream_.get()),
        cache_(FillTables()) {
    for (size_t batch = 0; batch < kServedBatches; ++batch) {
      std::vector<uint64_t> positions(size_t{shape.tables} * shape.keys);
      for (size_t i = 0; i < positions.size(); ++i) {
        positions[i] = i / shape.keys * shape.rows + choose();
      }
      AddBatch(positions);
    }
    // A row is cached some time after the lookup that missed it.
    test::AwaitTrue("every key to hit", [&] {
      const uint64_t misses = stats().misses;
      for (const Batch& batch : batches_) Lookup(batch);
      return stats().misses == misses;
    });
  }

  CacheStats stats() const { return cache_.stats(); }

  double LookupSeconds(int repeats) {
    return Time(repeats, [&](const Batch& batch) { Lookup(batch); });
  }

  // Of pooled lookups, with int32 lengths in place of their offsets from now on.
  double LengthsSeconds(int repeats) {
    for (Batch& batch : batches_) {
      for (TableLookup& lookup : batch.lookups) lookup.offsets = Lengths(lengths_.span());
    }
    return LookupSeconds(repeats);
  }

  double GatherSeconds(int repeats) {
    return Time(repeats, [&](const Batch& batch) {
      const auto count = static_cast<uint32_t>(batch.host_keys.size());
      test::ThrowIfFailed(
          LaunchGather({table_.data(), shape_.dim, batch.positions.data(), count, results_.data()},
                       stream_.get()));
    });
  }

  // Writes rows of the first table again, as another client.
  void Write(std::span<const uint64_t> positions) const { Assign(tables_[0], positions); }

 private:
  struct Batch {
    Batch(const std::vector<uint64_t>& at, cudaStream_t stream)
        : host_keys(KeysAt(at)), keys(host_keys, stream), positions(at, stream) {}

    std::vector<Key> host_keys;
    test::GpuArray<Key> keys;
    test::GpuArray<uint64_t> positions;
    std::vector<TableLookup> lookups;
  };

  template <typename T>
  static std::vector<T> Counting(T first, size_t count) {
    std::vector<T> numbers(count);
    std::iota(numbers.begin(), numbers.end(), first);
    return numbers;
  }

  service::ServerOptions ServerOptions() const {
    service::ServerOptions options = {.listen = {"127.0.0.1", 0}};
    options.engine.directory = directory_.path();
    options.engine.memory_bytes = 64 * kMiB + 2 * row_bytes_;
    options.engine.durability = Durability::kNone;
    return options;
  }

  Store Connect() const {
    return ValueOf(Store::Open("hotrow://" + server_->address().ToString()));
  }

  std::vector<float> Assign(const Table& table, std::span<const uint64_t> positions) const {
    const std::vector<Key> keys = KeysAt(positions);
    std::vector<float> rows(keys.size() * shape_.dim);
    MakeRows(keys, shape_.dim, rows);
    ThrowIfError(table.Assign(keys, rows));
    return rows;
  }

  Cache FillTables() {
    constexpr uint32_t kStep = 1 << 16;
    for (uint64_t table = 0; table < shape_.tables; ++table) {
      names_.push_back(fmt::format("t{}", table));
      tables_.push_back(ValueOf(writer_.CreateTable(names_.back(), {.dim = shape_.dim})));
      for (uint32_t row = 0; row < shape_.rows; row += kStep) {
        const uint64_t first = table * shape_.rows + row;
        const std::vector<float> rows =
            Assign(tables_.back(), Counting(first, std::min(kStep, shape_.rows - row)));
        test::ThrowIfFailed(cudaMemcpyAsync(table_.data() + first * shape_.dim, rows.data(),
                                            rows.size() * sizeof(float), cudaMemcpyHostToDevice,
                                            stream_.get()));
      }
    }
    // So roomy that no key finds its bucket of the index full.
    return ValueOf(reader_.CreateCache(names_, {kMiB + 8 * row_bytes_, "cuda"}));
  }

  void AddBatch(const std::vector<uint64_t>& positions) {
    Batch& batch = batches_.emplace_back(positions, stream_.get());
    const size_t floats = size_t{shape_.keys} * shape_.dim;
    for (size_t table = 0; table < shape_.tables; ++table) {
      batch.lookups.push_back(
          {.table = names_[table],
           .keys = batch.keys.span().subspan(table * shape_.keys, shape_.keys),
           .rows = results_.span().subspan(table * floats, floats),
           .pooling = shape_.pooling,
           .offsets = offsets_.span().first(shape_.pooling == Pooling::kNone ? 0 : shape_.keys)});
    }
  }

  void Lookup(const Batch& batch) const {
    ThrowIfError(cache_.LookupMany(batch.lookups, {.stream = stream_.get()}));
  }

  // Checks the rows of the last call.
  double Time(int repeats, const std::function<void(const Batch&)>& read) {
    test::ThrowIfFailed(
        cudaMemsetAsync(results_.data(), 0xff, results_.span().size_bytes(), stream_.get()));
    size_t turn = 0;
    const double seconds =
        CallSeconds(stream_.get(), repeats, [&] { read(batches_[++turn % batches_.size()]); });
    CheckRows(batches_[turn % batches_.size()].host_keys, shape_.dim, results_.Read());
    return seconds;
  }

  const Shape shape_;
  const uint64_t row_bytes_;
  const test::TempDir directory_;
  const std::unique_ptr<service::Server> server_;
  const Store writer_;
  const Store reader_;
  const test::GpuStream stream_;
  const test::GpuArray<float> table_;
  const test::GpuArray<int64_t> offsets_;  // Of bags of one key.
  const test::GpuArray<int32_t> lengths_;
  const test::GpuArray<float> results_;
  std::vector<std::string> names_;
  std::vector<Table> tables_;
  const Cache cache_;
  std::deque<Batch> batches_;
};

std::string MissesSince(const CacheStats& before, const CacheStats& after) {
  const uint64_t misses = after.misses - before.misses;
  return fmt::format("{} of {} keys missed", misses, misses + after.hits - before.hits);
}

}  // namespace

std::vector<Figure> MeasureRequest(const ServingScale& scale) {
  std::mt19937_64 random(4);
  ServedRows rows(
      {scale.request_tables, scale.request_table_rows, 128, scale.request_keys, Pooling::kSum},
      [&] { return PowerLawRank(scale.request_table_rows, random) - 1; });
  const CacheStats before = rows.stats();
  const double seconds = rows.LookupSeconds(scale.repeats);
  return {{"request_us", 1e6 * seconds, MissesSince(before, rows.stats())},
          {"request_lengths_us", 1e6 * rows.LengthsSeconds(scale.repeats), "from int32 lengths"},
          {"request_gather_us", 1e6 * rows.GatherSeconds(scale.repeats), "in one launch"}};
}

std::vector<Figure> MeasureLookup(const ServingScale& scale) {
  using Clock = std::chrono::steady_clock;
  std::mt19937_64 random(5);
  const auto any_row = [&] { return random() % scale.lookup_rows; };
  ServedRows rows({1, scale.lookup_rows, 64, scale.lookup_keys, Pooling::kNone}, any_row);

  std::atomic<bool> measuring = true;
  std::future<void> writer = std::async(std::launch::async, [&] {
    constexpr int kWritesPerSecond = 100;
    std::vector<uint64_t> positions(scale.updates_per_second / kWritesPerSecond);
    for (Clock::time_point next = Clock::now(); measuring; std::this_thread::sleep_until(next)) {
      std::ranges::generate(positions, any_row);
      rows.Write(positions);
      next += std::chrono::microseconds(1'000'000 / kWritesPerSecond);
    }
  });
  const absl::Cleanup stop_writer = [&] { measuring = false; };
  const uint64_t refreshed = rows.stats().refreshed;
  test::AwaitTrue("the first update", [&] { return rows.stats().refreshed > refreshed; });

  const CacheStats before = rows.stats();
  const Clock::time_point start = Clock::now();
  const double seconds = rows.LookupSeconds(scale.repeats);
  const CacheStats after = rows.stats();
  const double updates =
      (after.refreshed - before.refreshed) / Seconds(Clock::now() - start).count();
  measuring = false;
  writer.get();
  const double keys = scale.lookup_keys / 1e9;
  return {
      {"lookup_gkeys_s", keys / seconds,
       fmt::format("{}; {:.0f} cached rows changed a second", MissesSince(before, after), updates)},
      {"lookup_gather_gkeys_s", keys / rows.GatherSeconds(scale.repeats), "without updates"}};
}

}  // namespace hotrow::bench
