// Embedded lookups of rows in memory.

#include <fmt/core.h>

#include <cstring>
#include <future>

#include "absl/container/flat_hash_map.h"
#include "bench/benchmarks.h"
#include "bench/gather.h"
#include "bench/serving.h"
#include "bench/workload.h"
#include "common/mapped_memory.h"
#include "tests/support/temp_dir.h"

namespace hotrow::bench {
namespace {

struct Scaling {
  double one;  // The rate of one caller alone.
  double two;  // Of two together.
};

// All take turns, since what two cores get of the memory changes from second to second.
std::vector<Scaling> RaceTwoCallersAndOne(LookupRace race, const std::vector<LookupFn>& lookups) {
  constexpr int kTurns = 11;
  race.round /= 10;
  const auto play = [&](const LookupFn& lookup, uint64_t seed) {
    LookupRace own = race;
    own.seed = seed << 48;
    return RaceLookups(own, {lookup})[0];
  };
  std::vector<std::vector<double>> one(lookups.size());
  std::vector<std::vector<double>> two(lookups.size());
  uint64_t seed = 0;
  for (int turn = 0; turn < kTurns; ++turn) {
    for (size_t i = 0; i < lookups.size(); ++i) {
      one[i].push_back(play(lookups[i], ++seed));
      std::future<double> other = std::async(std::launch::async, play, lookups[i], ++seed);
      two[i].push_back(play(lookups[i], ++seed));
      two[i].back() += other.get();
    }
  }
  std::vector<Scaling> medians;
  for (size_t i = 0; i < lookups.size(); ++i) {
    medians.push_back({Percentile(one[i], 50), Percentile(two[i], 50)});
  }
  return medians;
}

// A cache line at a time. GCC makes `rep movsq` of one long memcpy, which would slow the map.
template <uint32_t kWidth>
void CopyRow(const float* from, float* to) {
  static_assert(kWidth % 16 == 0);
#pragma GCC unroll 8
  for (size_t column = 0; column < kWidth; column += 16) {
    memcpy(to + column, from + column, 16 * sizeof(float));
  }
}

// The peers are compiled for the dim, as hotrow is for the common ones.
template <uint32_t kWidth>
void RaceInMemory(size_t shrink, std::vector<Comparison>& comparisons) {
  constexpr size_t kBytes = kWidth * sizeof(float);
  const size_t rows = 4'000'000 / shrink;
  const test::TempDir directory;
  const Store store =
      Checked(Store::Open(directory.path(), {.memory_bytes = 4 * kGiB, .threads = 1}));
  const Table table = Checked(store.CreateTable("t", {.dim = kWidth}));
  LoadRows(rows, Assigner(table), kWidth);
  Check(store.Flush());
  WaitUntilIdle(store);

  absl::flat_hash_map<Key, uint32_t> map;
  map.reserve(rows);
  std::vector<float> heap_rows(rows * kWidth);
  const MappedMemory huge_pages = Checked(MappedMemory::Create(rows * kBytes));
  auto* const huge_rows = reinterpret_cast<float*>(huge_pages.data());
  for (uint32_t row = 0; row < rows; ++row) {
    map[KeyOfRow(row)] = row;
    MakeRow(KeyOfRow(row), 0, &heap_rows[size_t{row} * kWidth], kWidth);
  }
  memcpy(huge_rows, heap_rows.data(), rows * kBytes);

  const auto map_over = [&](const float* stored) -> LookupFn {
    return [&map, stored](std::span<const Key> keys, std::span<float> out) {
      for (size_t i = 0; i < keys.size(); ++i) {
        CopyRow<kWidth>(stored + size_t{map.find(keys[i])->second} * kWidth, &out[i * kWidth]);
      }
    };
  };
  // No index at all: what the memory system can do.
  const LookupFn gather = [&](auto keys, auto out) { GatherRows(huge_rows, kWidth, keys, out); };

  // What any index must add to that, at 8 bytes a row, and what one of key digests must. Nothing is
  // hashed, compared or checked for a write.
  const MappedMemory extra = Checked(MappedMemory::Create(rows * 24));
  memset(extra.data(), 0, extra.size());
  const Detour detour = {{reinterpret_cast<const uint32_t*>(extra.data()), 2 * rows},
                         {reinterpret_cast<const Key*>(extra.data()) + rows, 2 * rows}};
  const LookupFn by_index = [&](auto keys, auto out) {
    GatherRows(huge_rows, kWidth, keys, out, {.index = detour.index});
  };
  const LookupFn by_index_and_key = [&](auto keys, auto out) {
    GatherRows(huge_rows, kWidth, keys, out, detour);
  };

  const LookupRace race = {
      .rows = rows, .batch = 4096, .round = Seconds(0.3) / shrink, .dim = kWidth};
  const std::vector<double> rates =
      RaceLookups(race, {Reader(table), map_over(heap_rows.data()), map_over(huge_rows), gather,
                         by_index, by_index_and_key});
  LookupRace few_rows = race;
  few_rows.rows = 256;
  few_rows.round /= 10;
  const double undelayed = RaceLookups(few_rows, {Reader(table)})[0];
  const std::vector<Scaling> scaling = RaceTwoCallersAndOne(race, {Reader(table), gather});
  const TierHits hits = Checked(store.GetStatus()).hits;
  if (hits.ssd + hits.unknown != 0) throw std::runtime_error("some rows were not in memory");
  const std::string work = fmt::format("embedded lookup, dim {}", kWidth);
  comparisons.insert(
      comparisons.end(),
      {{work, "absl::flat_hash_map + memcpy", rates[0], rates[1], 5},
       {work, "the same, rows on huge pages", rates[0], rates[2]},
       {work, "limit: gather at known positions", rates[0], rates[3], 0.5,
        fmt::format("with 256 rows, which the processor caches, a key takes {:.1f} ns",
                    1e9 / undelayed)},
       {work, "limit: that, behind a read of an index", rates[0], rates[4]},
       {work, "limit: that, and a read of the key", rates[0], rates[5]},
       {fmt::format("two threads, dim {}", kWidth), "one thread", scaling[0].two, scaling[0].one,
        1.7, fmt::format("the gather gains {:.2f}x", scaling[1].two / scaling[1].one)}});
}

}  // namespace

Results MemoryLookup(size_t shrink) {
  Results results;
  RaceInMemory<16>(shrink, results.comparisons);
  RaceInMemory<64>(shrink, results.comparisons);
  RaceInMemory<128>(shrink, results.comparisons);
  return results;
}

}  // namespace hotrow::bench
