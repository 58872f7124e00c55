// The rows and keys that every contender gets, and the timing of lookups.

#ifndef HOTROW_BENCH_WORKLOAD_H_
#define HOTROW_BENCH_WORKLOAD_H_

#include <chrono>
#include <functional>
#include <span>
#include <stdexcept>
#include <vector>

#include "common/key_hash.h"
#include "hotrow/hotrow.h"

namespace hotrow::bench {

inline constexpr uint32_t kDim = 64;
inline constexpr size_t kRowBytes = kDim * sizeof(float);

inline void Check(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <typename T>
T Checked(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

// Keys look random, but tell their row's number.
constexpr uint64_t kKeySalt = 0x5bd1e9955bd1e995;
constexpr Key KeyOfRow(uint64_t number) { return HashKey(number) ^ kKeySalt; }
constexpr uint64_t RowOfKey(Key key) { return UnhashKey(key ^ kKeySalt); }

// The row that `key` has after its `version`-th overwrite.
void MakeRow(Key key, uint32_t version, float* row, uint32_t dim = kDim);
void CheckRow(Key key, uint32_t version, const float* row, uint32_t dim = kDim);

using WriteFn = std::function<void(std::span<const Key> keys, std::span<const float> rows)>;
using LookupFn = std::function<void(std::span<const Key> keys, std::span<float> rows)>;

// Writes version 0 of the first `rows` rows, in batches.
void LoadRows(size_t rows, const WriteFn& write, uint32_t dim = kDim);
WriteFn Assigner(const Table& table);
LookupFn Reader(const Table& table);

// Returns when the store has no merges running or due, which would take a core from the race.
void WaitUntilIdle(const Store& store);

double SecondsOf(const std::function<void()>& work);

struct LookupRace {
  size_t rows = 0;  // Keys are uniform over these.
  size_t batch = 0;
  std::chrono::duration<double> round{};
  std::vector<uint32_t> versions;  // By row, or empty for version 0 throughout.
  uint32_t dim = kDim;
  uint64_t seed = 0;
  // If given, it gets the seconds of each counted call, by contender.
  std::vector<std::vector<double>>* calls = nullptr;
};

// The contenders take turns, for seven rounds after one to warm up, and each gets the median of its
// rounds in keys per second. Only the lookups are timed. The last batch of each turn is checked.
std::vector<double> RaceLookups(const LookupRace& race, const std::vector<LookupFn>& contenders);

}  // namespace hotrow::bench

#endif  // HOTROW_BENCH_WORKLOAD_H_
