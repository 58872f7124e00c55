#include "tests/train/recording.h"

#include <bit>
#include <cmath>
#include <deque>
#include <random>

#include "common/key_hash.h"
#include "common/row_ops.h"
#include "tests/support/temp_dir.h"
#include "tests/train/trained_tables.h"

namespace hotrow::test {
namespace {

constexpr size_t kRecordedRowsPerTable = 10000;
constexpr size_t kRecordedSamples = 24;

RecordedBag DrawBag(const RecordedFeature& feature, std::mt19937_64& random) {
  constexpr size_t kSizes[] = {0, 1, 2, 4};  // A mean's gradient must divide exactly.
  RecordedBag bag;
  const size_t size = feature.pooling == Pooling::kNone ? 1 : kSizes[random() % 4];
  for (size_t i = 0; i < size; ++i) {
    // A third of the keys are among a few hot ones, and half of all are negative.
    const Key rank = random() % (random() % 3 == 0 ? 12 : kRecordedRowsPerTable);
    bag.keys.push_back(rank % 2 == 0 ? rank << 32 : -rank);
    if (feature.weighted) bag.weights.push_back(static_cast<float>(random() % 7) / 2 - 1.5F);
  }
  for (uint32_t i = 0; i < RecordedTables()[feature.table].spec.dim; ++i) {
    bag.gradient.push_back(static_cast<float>(random() % 17) / 16 - 0.5F);
  }
  return bag;
}

// One rank's share of a pass, in the arrays that a trainer takes.
struct PlayedPass {
  int step;
  size_t number;
  bool ends_step;
  Batch batch;
  std::vector<Floats> gradients;
};

PlayedPass PrefetchShare(const Trainer& trainer, const RecordedPass& pass) {
  const size_t count = RecordedFeatures().size();
  std::vector<RecordedBag> joined(count);
  std::vector<Offsets> offsets(count);
  std::vector<Feature> features;
  PlayedPass played = {};
  for (size_t i = 0; i < count; ++i) {
    const RecordedFeature& feature = RecordedFeatures()[i];
    Floats& gradient = played.gradients.emplace_back();
    for (size_t sample = trainer.rank(); sample < pass.size(); sample += trainer.world_size()) {
      const RecordedBag& bag = pass[sample][i];
      if (feature.pooling != Pooling::kNone) offsets[i].push_back(std::ssize(joined[i].keys));
      std::ranges::copy(bag.keys, std::back_inserter(joined[i].keys));
      std::ranges::copy(bag.weights, std::back_inserter(joined[i].weights));
      // The trainer averages over the ranks.
      for (const float value : bag.gradient) gradient.push_back(value * trainer.world_size());
    }
    features.push_back({RecordedTables()[feature.table].name, joined[i].keys, feature.pooling,
                        offsets[i], joined[i].weights});
  }
  played.batch = trainer.Prefetch(features);
  return played;
}

uint64_t PlayPass(const Trainer& trainer, const PlayedPass& pass) {
  std::vector<Floats> results = pass.gradients;
  Check(trainer.Forward(pass.batch, {results.begin(), results.end()}));
  Check(trainer.Backward(pass.batch, {pass.gradients.begin(), pass.gradients.end()}));
  uint64_t digest = 0;
  for (size_t i = 0; i < results.size(); ++i) {
    const size_t dim = RecordedTables()[RecordedFeatures()[i].table].spec.dim;
    for (size_t row = 0; row < results[i].size() / dim; ++row) {
      digest += DigestOfResult(pass.step, pass.number, trainer.rank() + row * trainer.world_size(),
                               i, {&results[i][row * dim], dim});
    }
  }
  return digest;
}

}  // namespace

const std::vector<TableInfo>& RecordedTables() {
  using enum Optimizer;
  static const std::vector<TableInfo> tables = {
      {"sgd", 0, {.dim = 16, .seed = 1, .optimizer = kSgd, .lr = 0.05, .weight_decay = 0.01}},
      {"adagrad", 0, {.dim = 33, .seed = 2, .optimizer = kAdagrad, .lr = 0.1}},
      {"rowwise", 0, {.dim = 72, .seed = 3, .optimizer = kRowwiseAdagrad, .lr = 0.1}},
      {"adam", 0, {.dim = 5, .init = Init::kNormal, .seed = 0, .optimizer = kAdam, .lr = 0.01}},
      {"ftrl", 0, {.dim = 8, .seed = 0, .optimizer = kFtrl, .lr = 0.1, .l1 = 0.01, .l2 = 0.1}},
      {"fp16", 0, {.dim = 7, .dtype = Dtype::kFp16, .seed = 0, .optimizer = kAdagrad, .lr = 0.1}},
      {"bf16", 0, {.dim = 12, .dtype = Dtype::kBf16, .seed = 0, .optimizer = kSgd, .lr = 0.01}},
  };
  return tables;
}

const std::vector<RecordedFeature>& RecordedFeatures() {
  using enum Pooling;
  static const std::vector<RecordedFeature> features = {
      {1, kSum}, {0, kMean}, {2, kSum, true}, {3, kNone},
      {4, kSum}, {5, kMean}, {6, kSum, true}, {1, kNone}};
  return features;
}

std::vector<RecordedPass> RecordedPasses(int step) {
  std::mt19937_64 random(step);
  std::vector<RecordedPass> passes(step % 10 == 3 ? 2 : 1, RecordedPass(kRecordedSamples));
  for (RecordedPass& pass : passes) {
    for (std::vector<RecordedBag>& sample : pass) {
      for (const RecordedFeature& feature : RecordedFeatures()) {
        sample.push_back(DrawBag(feature, random));
      }
    }
  }
  return passes;
}

double RecordedLr(int step, size_t table) {
  return RecordedTables()[table].spec.lr / std::sqrt(1 + step / 10.0);
}

uint64_t RecordedCacheBytes(int percent) {
  uint64_t bytes = 0;
  for (const TableInfo& table : RecordedTables()) {
    bytes += (FullRowFloats(table.spec) * sizeof(float) + 32) * kRecordedRowsPerTable;
  }
  return bytes * percent / 100;
}

std::vector<std::string> CreateRecordedTables(const Store& store) {
  std::vector<std::string> names;
  for (const TableInfo& table : RecordedTables()) {
    names.push_back(Must(store.CreateTable(table.name, table.spec)).name());
  }
  return names;
}

uint64_t DigestOfResult(int step, size_t pass, size_t sample, size_t feature,
                        std::span<const float> result) {
  uint64_t digest = HashKey(HashKey(HashKey(HashKey(step) + pass) + sample) + feature);
  for (const float value : result) digest = HashKey(digest + std::bit_cast<uint32_t>(value));
  return digest;
}

uint64_t PlayRecording(const Trainer& trainer, size_t depth, int steps,
                       const std::function<void(int)>& before_step, int first_step) {
  std::deque<PlayedPass> ahead;
  int next_step = first_step;
  size_t next_pass = 0;
  uint64_t digest = 0;
  for (;; ahead.pop_front()) {
    while (ahead.size() <= depth && next_step < steps) {
      const std::vector<RecordedPass> passes = RecordedPasses(next_step);
      PlayedPass& pass = ahead.emplace_back(PrefetchShare(trainer, passes[next_pass]));
      pass.step = next_step;
      pass.number = next_pass++;
      pass.ends_step = next_pass == passes.size();
      if (pass.ends_step) ++next_step, next_pass = 0;
    }
    if (ahead.empty()) return digest;
    const PlayedPass& pass = ahead.front();
    if (before_step && pass.number == 0) before_step(pass.step);
    digest += PlayPass(trainer, pass);
    if (!pass.ends_step) continue;
    StepOptions options;
    for (size_t table = 0; table < RecordedTables().size(); ++table) {
      options.table_lrs[RecordedTables()[table].name] = RecordedLr(pass.step, table);
    }
    Must(trainer.Step(options));
  }
}

RecordedRows ReadRecordedRows(const Store& store) {
  RecordedRows rows;
  for (const TableInfo& table : RecordedTables()) {
    rows.push_back(StoredRows(Must(store.GetTable(table.name))));
  }
  return rows;
}

const RecordedResult& RecordedBaseline(int steps) {
  static std::map<int, RecordedResult> results;
  if (results.contains(steps)) return results[steps];
  const TempDir directory;
  const Store store = Must(Store::Open(directory.path()));
  const Trainer trainer = Must(store.CreateTrainer(
      CreateRecordedTables(store),
      {.device = "cpu", .threads = 1, .publish_interval = {}, .world_size = 1}));
  const uint64_t digest = PlayRecording(trainer, 0, steps);
  Check(trainer.Close());
  return results[steps] = {ReadRecordedRows(store), digest};
}

void ExpectBaseline(const Store& store, uint64_t digest, int steps) {
  const RecordedResult& baseline = RecordedBaseline(steps);
  const RecordedRows rows = ReadRecordedRows(store);
  for (size_t table = 0; table < rows.size(); ++table) {
    EXPECT_TRUE(SameBits(rows[table], baseline.rows[table])) << RecordedTables()[table].name;
  }
  EXPECT_EQ(digest, baseline.digest) << "the forward passes gave other results";
}

}  // namespace hotrow::test
