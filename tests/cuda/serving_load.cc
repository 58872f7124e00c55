#include "tests/cuda/serving_load.h"

#include <algorithm>
#include <random>
#include <thread>

#include "tests/cuda/checked_rows.h"
#include "tests/support/status_matchers.h"

namespace hotrow::test {
namespace {

constexpr uint32_t kLoadDim = 20;
constexpr size_t kLoadKeys = 800;  // More than fit.
constexpr size_t kWriters = 2;
constexpr size_t kReaders = 6;  // For each cache, one for each way of treating misses.

bool HasFailed() { return ::testing::Test::HasFailure(); }

// Mostly some of the first hundred.
std::vector<Key> SomeKeys(std::mt19937_64& random, size_t count) {
  return KeyRange(random() % (random() % 4 == 0 ? kLoadKeys - count : 100), count);
}

}  // namespace

ServingLoad::ServingLoad(const std::string& target, const std::string& device)
    : histories_(kLoadKeys), rounds_(kWriters + kReaders) {
  for (size_t client = 0; client < kWriters; ++client) {
    const Store store = Must(Store::Open(target, {.timeout = Seconds(120)}));
    tables_.push_back(Must(store.CreateTable("checked", {.dim = kLoadDim})));
  }
  const std::vector<Key> keys = KeyRange(0, kLoadKeys);
  EXPECT_OK(tables_[0].Assign(keys, CheckedRows(0, kLoadDim).Make(keys, 0)));
  constexpr Seconds kBound{0.05};
  for (const std::optional<Seconds> outage : {std::optional<Seconds>(), {Seconds(0.3)}}) {
    caches_.push_back({Must(tables_[0].CreateCache({64 * kKiB, device, kBound, outage})),
                       outage.value_or(kBound), std::vector<int>(kLoadKeys)});
  }
  for (size_t i = 0; i < rounds_.size(); ++i) {
    threads_.push_back(
        std::async(std::launch::async, [this, i] { i < kWriters ? Write(i) : Read(i); }));
  }
}

ServingLoad::~ServingLoad() { done_ = true; }

void ServingLoad::AwaitProgress() const {
  for (const std::atomic<int>& rounds : rounds_) {
    for (const int goal = rounds + 25; rounds < goal && !HasFailed();) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  }
}

// Each writer has its own keys, so a key's versions are written in order.
void ServingLoad::Write(size_t writer) {
  std::mt19937_64 random(writer);
  for (int version = 1; !done_ && !HasFailed(); ++version, ++rounds_[writer]) {
    ASSERT_LT(version, 1 << 16);
    std::vector<Key> keys = SomeKeys(random, 8);
    std::erase_if(keys, [&](Key key) { return key % kWriters != writer; });
    ASSERT_OK(tables_[writer].Assign(keys, CheckedRows(0, kLoadDim).Make(keys, version)));
    {
      const MutexLock lock(mutex_);
      for (const Key key : keys) {
        histories_[key].push_back({Clock::now(), version});
        if (writer != 0) continue;
        for (CheckedCache& checked : caches_) checked.newest[key] = version;
      }
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(4));
  }
}

// A bag of one key is its row, so pooled lookups check themselves too.
void ServingLoad::Read(size_t reader) {
  constexpr size_t kBatch = 8;
  CheckedCache& checked = caches_[reader % caches_.size()];
  const std::vector<int64_t> offsets = {0, 1, 2, 3};
  const CacheLookupOptions options = {.misses = static_cast<Misses>(reader % 3)};
  std::vector<float> rows(kBatch * kLoadDim);
  std::vector<uint8_t> found(kBatch);
  for (std::mt19937_64 random(reader); !done_ && !HasFailed(); ++rounds_[reader]) {
    const std::vector<Key> keys = SomeKeys(random, kBatch);
    const std::vector<int> floors = Floors(checked, keys);
    ASSERT_OK(
        checked.cache.LookupMany({{"", std::span(keys).first(4),
                                   std::span(rows).first(4 * kLoadDim), std::span(found).first(4)},
                                  {"", std::span(keys).last(4), std::span(rows).last(4 * kLoadDim),
                                   std::span(found).last(4), Pooling::kSum, offsets}},
                                 options));
    const std::vector<int> versions = CheckedRows(0, kLoadDim).Versions(keys, rows);
    {
      const MutexLock lock(mutex_);
      for (size_t i = 0; i < kBatch; ++i) {
        if (found[i] == 0 && options.misses != Misses::kFetch) continue;
        ASSERT_GE(versions[i], floors[i])
            << "key " << keys[i] << ", bound " << checked.bound.count();
        checked.newest[keys[i]] = std::max(checked.newest[keys[i]], versions[i]);
      }
    }
    std::this_thread::sleep_for(std::chrono::microseconds(500));
  }
}

std::vector<int> ServingLoad::Floors(const CheckedCache& checked, const std::vector<Key>& keys) {
  const MutexLock lock(mutex_);
  const auto long_ago = Clock::now() - checked.bound;
  std::vector<int> floors;
  floors.reserve(keys.size());
  for (const Key key : keys) {
    const std::vector<Acknowledged>& history = histories_[key];
    const auto recent = std::ranges::partition_point(
        history, [&](const Acknowledged& write) { return write.when < long_ago; });
    floors.push_back(
        std::max(checked.newest[key], recent == history.begin() ? 0 : recent[-1].version));
  }
  return floors;
}

}  // namespace hotrow::test
