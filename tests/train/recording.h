#ifndef HOTROW_TESTS_TRAIN_RECORDING_H_
#define HOTROW_TESTS_TRAIN_RECORDING_H_

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "hotrow/hotrow.h"
#include "tests/support/machine.h"

// A training run whose keys and gradients are fixed beforehand, over a table for each optimizer and
// two of 16 bits. The gradients are small multiples of a power of two, so their sums are exact in
// any order, and the result must not depend on how ranks share the samples. Errors throw.

namespace hotrow::test {

inline constexpr int kRecordedSteps = kSanitized ? 40 : 200;

struct RecordedFeature {
  size_t table;
  Pooling pooling;
  bool weighted = false;
};

// What one sample has for one feature. Without pooling it has one key.
struct RecordedBag {
  std::vector<Key> keys;
  std::vector<float> weights;
  std::vector<float> gradient;
};

// One forward and backward pass: its bags by sample, and then by feature.
using RecordedPass = std::vector<std::vector<RecordedBag>>;

const std::vector<TableInfo>& RecordedTables();
const std::vector<RecordedFeature>& RecordedFeatures();
std::vector<RecordedPass> RecordedPasses(int step);
double RecordedLr(int step, size_t table);

// What a cache needs for `percent` of the rows that the recording draws its keys from.
uint64_t RecordedCacheBytes(int percent);

// Returns their names.
std::vector<std::string> CreateRecordedTables(const Store& store);

// Of the result that sample `sample` of a pass got for a feature.
uint64_t DigestOfResult(int step, size_t pass, size_t sample, size_t feature,
                        std::span<const float> result);

// Trains this rank's share of the samples, with `depth` passes prefetched beyond the current one.
// Returns the sum of the digests of its results.
uint64_t PlayRecording(const Trainer& trainer, size_t depth, int steps = kRecordedSteps,
                       const std::function<void(int)>& before_step = {}, int first_step = 0);

// By table and key, a row's values and then its optimizer state.
using RecordedRows = std::vector<std::map<Key, std::vector<float>>>;
RecordedRows ReadRecordedRows(const Store& store);

struct RecordedResult {
  RecordedRows rows;
  uint64_t digest = 0;
};

// What a lone rank gets on the CPU with every row cached.
const RecordedResult& RecordedBaseline(int steps = kRecordedSteps);

// Holds the store's rows, and the sum of the ranks' digests, against that bit for bit.
void ExpectBaseline(const Store& store, uint64_t digest, int steps = kRecordedSteps);

}  // namespace hotrow::test

#endif  // HOTROW_TESTS_TRAIN_RECORDING_H_
