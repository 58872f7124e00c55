// The recording against a reference in float64 that shares no code with the trainer.

#include <cmath>

#include "tests/train/recording.h"
#include "tests/train/trained_tables.h"

namespace hotrow::test {
namespace {

using Doubles = std::vector<double>;

// By table and key, the sum of a step's gradients.
std::vector<std::map<Key, Doubles>> GradientsOfStep(int step) {
  std::vector<std::map<Key, Doubles>> sums(RecordedTables().size());
  for (const RecordedPass& pass : RecordedPasses(step)) {
    for (const std::vector<RecordedBag>& sample : pass) {
      for (size_t feature = 0; feature < sample.size(); ++feature) {
        const RecordedFeature& kind = RecordedFeatures()[feature];
        const RecordedBag& bag = sample[feature];
        for (size_t i = 0; i < bag.keys.size(); ++i) {
          double factor = kind.weighted ? bag.weights[i] : 1;
          if (kind.pooling == Pooling::kMean) factor /= static_cast<double>(bag.keys.size());
          Doubles& sum = sums[kind.table][bag.keys[i]];
          sum.resize(bag.gradient.size());
          for (size_t j = 0; j < sum.size(); ++j) sum[j] += factor * bag.gradient[j];
        }
      }
    }
  }
  return sums;
}

// `row` has the values and then the state.
void StepInFloat64(const TableSpec& spec, double lr, Doubles g, Doubles& row) {
  const size_t dim = spec.dim;
  double mean_square = 0;
  for (size_t i = 0; i < dim; ++i) {
    g[i] += spec.weight_decay * row[i];
    mean_square += g[i] * g[i] / spec.dim;
  }
  if (spec.optimizer == Optimizer::kRowwiseAdagrad) row[dim] += mean_square;
  if (spec.optimizer == Optimizer::kAdam) row[3 * dim] += 1;
  for (size_t i = 0; i < dim; ++i) {
    double& w = row[i];
    if (spec.optimizer == Optimizer::kSgd) w -= lr * g[i];
    if (spec.optimizer == Optimizer::kRowwiseAdagrad) w -= lr * g[i] / (std::sqrt(row[dim]) + 1e-8);
    if (spec.optimizer == Optimizer::kAdagrad) {
      w -= lr * g[i] / (std::sqrt(row[dim + i] += g[i] * g[i]) + 1e-10);
    }
    if (spec.optimizer == Optimizer::kAdam) {
      const double m = row[dim + i] = spec.beta1 * row[dim + i] + (1 - spec.beta1) * g[i];
      double& v = row[2 * dim + i];
      v = spec.beta2 * v + (1 - spec.beta2) * g[i] * g[i];
      const double t = row[3 * dim];
      w -= lr * std::sqrt(1 - std::pow(spec.beta2, t)) / (1 - std::pow(spec.beta1, t)) * m /
           (std::sqrt(v) + 1e-8);
    }
    if (spec.optimizer == Optimizer::kFtrl) {
      double& z = row[dim + i];
      double& n = row[2 * dim + i];
      z += g[i] - (std::sqrt(n + g[i] * g[i]) - std::sqrt(n)) / lr * w;
      n += g[i] * g[i];
      const double shrunk = std::abs(z) <= spec.l1 ? 0 : std::copysign(spec.l1, z) - z;
      w = shrunk / ((spec.ftrl_beta + std::sqrt(n)) / lr + spec.l2);
    }
  }
}

TEST(RecordingTest, EveryOptimizerAgreesWithFloat64) {
  const TempDir directory;
  const Store untouched = Must(Store::Open(directory.path()));
  CreateRecordedTables(untouched);
  std::vector<std::map<Key, Doubles>> wanted(RecordedTables().size());
  for (int step = 0; step < kRecordedSteps; ++step) {
    const auto gradients = GradientsOfStep(step);
    for (size_t table = 0; table < wanted.size(); ++table) {
      const TableInfo& info = RecordedTables()[table];
      const Table initial = Must(untouched.GetTable(info.name));
      for (const auto& [key, gradient] : gradients[table]) {
        Doubles& row = wanted[table][key];
        if (row.empty()) std::ranges::copy(Must(initial.Lookup({&key, 1})), back_inserter(row));
        row.resize(info.spec.dim + info.spec.state_dim());
        StepInFloat64(info.spec, RecordedLr(step, table), gradient, row);
      }
    }
  }
  for (size_t table = 0; table < wanted.size(); ++table) {
    const TableInfo& info = RecordedTables()[table];
    const StoredRowMap& rows = RecordedBaseline().rows[table];
    ASSERT_EQ(rows.size(), wanted[table].size()) << info.name;
    if (info.spec.dtype != Dtype::kFp32) continue;
    for (const auto& [key, row] : wanted[table]) {
      for (size_t i = 0; i < row.size(); ++i) {
        // The state of a hot row grows to hundreds, which a float holds only to about 1e-5.
        const double tolerance = 1e-5 * (i < info.spec.dim ? 1 : std::max(1.0, std::abs(row[i])));
        ASSERT_NEAR(rows.at(key)[i], row[i], tolerance)
            << info.name << ", key " << key << ", " << i;
      }
    }
  }
}

uint64_t DigestOfLookups(const Store& store, int step) {
  uint64_t digest = 0;
  const std::vector<RecordedPass> passes = RecordedPasses(step);
  for (size_t feature = 0; feature < RecordedFeatures().size(); ++feature) {
    const RecordedFeature& kind = RecordedFeatures()[feature];
    const Table table = Must(store.GetTable(RecordedTables()[kind.table].name));
    for (size_t pass = 0; pass < passes.size(); ++pass) {
      for (size_t sample = 0; sample < passes[pass].size(); ++sample) {
        const RecordedBag& bag = passes[pass][sample][feature];
        const Floats rows = Must(table.Lookup(bag.keys));
        Floats result(table.dim());
        for (size_t i = 0; i < rows.size(); ++i) {
          result[i % table.dim()] += (kind.weighted ? bag.weights[i / table.dim()] : 1) * rows[i];
        }
        if (kind.pooling == Pooling::kNone) result = rows;
        if (kind.pooling == Pooling::kMean && !rows.empty()) {
          for (float& value : result) value /= static_cast<float>(bag.keys.size());
        }
        digest += DigestOfResult(step, pass, sample, feature, result);
      }
    }
  }
  return digest;
}

// This covers the results of the forward passes, and the rounding of the 16-bit tables.
TEST(RecordingTest, LookupsAndPushesGiveTheSameBits) {
  const TempDir directory;
  const Store store = Must(Store::Open(directory.path()));
  const std::vector<std::string> names = CreateRecordedTables(store);
  uint64_t digest = 0;
  for (int step = 0; step < kRecordedSteps; ++step) {
    digest += DigestOfLookups(store, step);
    const auto gradients = GradientsOfStep(step);
    for (size_t table = 0; table < names.size(); ++table) {
      Keys keys;
      Floats sums;
      for (const auto& [key, gradient] : gradients[table]) {
        keys.push_back(key);
        sums.insert(sums.end(), gradient.begin(), gradient.end());
      }
      ASSERT_OK(Must(store.GetTable(names[table])).Push(keys, sums, {RecordedLr(step, table)}));
    }
  }
  ExpectBaseline(store, digest);
}

}  // namespace
}  // namespace hotrow::test
