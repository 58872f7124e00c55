#include "common/row_ops.h"

#include <hwy/targets.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>

#include "common/key_hash.h"
#include "common/row_cache/row_cache.h"
#include "common/row_math.h"
#include "hotrow/size.h"
#include "tests/support/status_matchers.h"

namespace hotrow::test {
namespace {

std::vector<float> InitialValues(const TableSpec& spec, Key key) {
  std::vector<float> values(spec.dim);
  InitValues(spec, key, values.data());
  return values;
}

// These values are part of the disk format. If they change, stored tables change with them.
TEST(Golden, KeyHash) {
  EXPECT_EQ(HashKey(0), 0xe220a8397b1dcdafU);
  EXPECT_EQ(HashKey(1), 0x910a2dec89025cc1U);
  EXPECT_EQ(HashKey(~Key{0}), 0xe4d971771b652c20U);
  EXPECT_EQ(ShardOfHash(HashKey(0), 64), 56U);
}

TEST(Golden, Initializers) {
  EXPECT_THAT(InitialValues({.dim = 3, .init = Init::kUniform, .init_scale = 0.05, .seed = 7}, 42),
              ::testing::ElementsAre(0.0269108471F, -0.00150745513F, -0.0106253568F));
  EXPECT_THAT(InitialValues({.dim = 3, .init = Init::kNormal, .init_scale = 1, .seed = 7}, 42),
              ::testing::ElementsAre(0.382977277F, -0.138112918F, -1.25611365F));
  EXPECT_THAT(InitialValues({.dim = 3, .init = Init::kZeros}, 42), ::testing::Each(0.0F));
}

TEST(KeyHashing, IsUndoneByUnhash) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 10000; ++i) {
    const Key key = random() >> (i % 64);
    ASSERT_EQ(UnhashKey(HashKey(key)), key);
  }
}

TEST(KeyHashing, ShardsAreAdjacentRanges) {
  for (const uint32_t shards : {2U, 3U, 64U, 1000U, 4096U}) {
    for (uint32_t shard = 1; shard < shards; ++shard) {
      ASSERT_EQ(ShardOfHash(FirstHashOfShard(shard, shards), shards), shard);
      ASSERT_EQ(ShardOfHash(FirstHashOfShard(shard, shards) - 1, shards), shard - 1);
    }
  }
}

TEST(KeyHashing, PatternedKeysFillShardsEvenly) {
  for (const Key stride : {Key{1}, Key{8}, Key{1} << 32}) {
    std::vector<int> counts(64);
    for (Key i = 0; i < 64000; ++i) ++counts[ShardOfHash(HashKey(i * stride), 64)];
    EXPECT_THAT(counts, ::testing::Each(::testing::AllOf(::testing::Gt(860), ::testing::Lt(1140))));
  }
}

TEST(Initializers, HaveTheirDistributions) {
  const auto share_below = [](Init init, double bound) {
    size_t below = 0;
    for (Key key = 0; key < 2000; ++key) {
      for (const float value : InitialValues({.dim = 100, .init = init, .init_scale = 2}, key)) {
        below += value < bound ? 1 : 0;
      }
    }
    return static_cast<double>(below) / 200000;
  };
  EXPECT_EQ(share_below(Init::kUniform, -2), 0);
  EXPECT_EQ(share_below(Init::kUniform, 2), 1);
  for (const double x : {-1.5, -0.5, 0.0, 1.0}) {
    EXPECT_NEAR(share_below(Init::kUniform, x), (x + 2) / 4, 0.004);
  }
  for (const double z : {-2.5, -1.0, -0.2, 0.0, 0.7, 2.0}) {
    EXPECT_NEAR(share_below(Init::kNormal, 2 * z), std::erfc(-z / std::sqrt(2)) / 2, 0.004);
  }
  EXPECT_NE(InitialValues({.dim = 4, .seed = 1}, 2), InitialValues({.dim = 4, .seed = 2}, 1));
}

TEST(Initializers, TheirLogarithmAndSineAreAccurate) {
  for (uint32_t bits = 0; bits < 1 << 23; bits += 997) {
    const float u = row_math::UnitInterval(bits);
    ASSERT_NEAR(row_math::NaturalLog(u), std::log(u), 3e-7 * (1 - std::log(u)));
    ASSERT_NEAR(row_math::Sine(3 * u - 1.5F), std::sin(3 * u - 1.5F), 3e-7);
  }
  EXPECT_LT(row_math::NaturalLog(row_math::UnitInterval(~0U)), 0);
}

// The textbook formulas, in doubles.
class ReferenceRow {
 public:
  ReferenceRow(const TableSpec& spec, const std::vector<float>& start)
      : s_(spec), w_(start.begin(), start.end()), a_(spec.dim), b_(spec.dim) {
    if (spec.optimizer != Optimizer::kAdam)
      std::fill(b_.begin(), b_.end(), spec.initial_accumulator);
  }

  const std::vector<double>& weights() const { return w_; }

  void Step(const std::vector<float>& gradient) {
    ++t_;
    std::vector<double> g(s_.dim);
    double mean_square = 0;
    for (size_t i = 0; i < g.size(); ++i) {
      g[i] = gradient[i] + s_.weight_decay * w_[i];
      mean_square += g[i] * g[i] / s_.dim;
    }
    for (size_t i = 0; i < g.size(); ++i) StepValue(g[i], mean_square, w_[i], a_[i], b_[i]);
  }

 private:
  void StepValue(double g, double mean_square, double& w, double& a, double& b) const {
    switch (s_.optimizer) {
      case Optimizer::kAdagrad:
        b += g * g;
        w -= s_.lr * g / (std::sqrt(b) + 1e-10);
        break;
      case Optimizer::kRowwiseAdagrad:
        b += mean_square;
        w -= s_.lr * g / (std::sqrt(b) + 1e-8);
        break;
      case Optimizer::kAdam:
        a = s_.beta1 * a + (1 - s_.beta1) * g;
        b = s_.beta2 * b + (1 - s_.beta2) * g * g;
        w -= s_.lr * std::sqrt(1 - std::pow(s_.beta2, t_)) / (1 - std::pow(s_.beta1, t_)) * a /
             (std::sqrt(b) + 1e-8);
        break;
      case Optimizer::kFtrl:
        a += g - (std::sqrt(b + g * g) - std::sqrt(b)) / s_.lr * w;
        b += g * g;
        w = std::abs(a) <= s_.l1
                ? 0
                : -(a - std::copysign(s_.l1, a)) / ((s_.ftrl_beta + std::sqrt(b)) / s_.lr + s_.l2);
        break;
      default:
        w -= s_.lr * g;
    }
  }

  const TableSpec s_;
  std::vector<double> w_;
  std::vector<double> a_;
  std::vector<double> b_;
  int t_ = 0;
};

std::vector<TableSpec> SpecsOfEveryOptimizer() {
  std::vector<TableSpec> specs;
  for (const Optimizer optimizer :
       {Optimizer::kSgd, Optimizer::kAdagrad, Optimizer::kRowwiseAdagrad, Optimizer::kAdam,
        Optimizer::kFtrl}) {
    specs.push_back({.dim = 77, .init = Init::kNormal, .optimizer = optimizer, .lr = 0.05});
    specs.push_back({.dim = 5,
                     .optimizer = optimizer,
                     .lr = 0.02,
                     .weight_decay = 0.1,
                     .initial_accumulator = 0.3,
                     .beta1 = 0.8,
                     .beta2 = 0.95,
                     .ftrl_beta = 0.5,
                     .l1 = 0.7,
                     .l2 = 2});
  }
  return specs;
}

// The full row after 200 steps, each of which `reference` takes too.
std::vector<float> TrainOneRow(const TableSpec& spec, ReferenceRow* reference) {
  std::vector<float> row = InitialValues(spec, 5);
  row.resize(FullRowFloats(spec));
  InitState(spec, row.data() + spec.dim);
  std::mt19937 random(3);
  std::vector<float> gradient(spec.dim);
  for (int step = 0; step < 200; ++step) {
    for (float& value : gradient) value = static_cast<float>(random() % 2001) / 1000 - 1;
    StepRows(spec, spec.lr, 1, gradient.data(), row.data());
    if (reference != nullptr) reference->Step(gradient);
  }
  return row;
}

TEST(Optimizers, AgreeWithTheirFormulasInDoubles) {
  for (const TableSpec& spec : SpecsOfEveryOptimizer()) {
    ReferenceRow reference(spec, InitialValues(spec, 5));
    const std::vector<float> row = TrainOneRow(spec, &reference);
    for (size_t i = 0; i < spec.dim; ++i) {
      ASSERT_NEAR(row[i], reference.weights()[i], 1e-5)
          << "optimizer " << static_cast<int>(spec.optimizer) << ", dim " << spec.dim;
    }
  }
}

TEST(Optimizers, ARateOfZeroLeavesTheValues) {
  for (const TableSpec& spec : SpecsOfEveryOptimizer()) {
    const std::vector<float> before = TrainOneRow(spec, nullptr);
    std::vector<float> row = before;
    StepRows(spec, 0, 1, std::vector<float>(spec.dim, 1).data(), row.data());
    EXPECT_TRUE(std::equal(row.begin(), row.begin() + spec.dim, before.begin()));
    EXPECT_FALSE(FindNonFinite(row));
  }
}

TEST(VectorCode, EveryInstructionSetGivesTheSameBits) {
  const auto cache = Must(RowCache::Create(kMiB));
  const auto table = Must(cache->AddTable(77));
  std::vector<std::vector<float>> first;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    EXPECT_EQ(VectorTarget(), hwy::TargetName(target));
    std::vector<std::vector<float>> rows;
    for (const TableSpec& spec : SpecsOfEveryOptimizer()) {
      rows.push_back(TrainOneRow(spec, nullptr));
      const std::vector<float> gradient(spec.dim, 0.3F);
      StepScatteredRows(spec, spec.lr, std::vector<Key>{1}, gradient.data(),
                        std::vector{rows.back().data()});
    }
    if (first.empty()) first = rows;
    EXPECT_EQ(rows, first) << VectorTarget();

    const std::vector<Key> keys = {static_cast<Key>(target), 0};
    cache->Put(*table, std::span(keys).first(1), rows[0].data(), RowCache::WhenFull::kEvict);
    std::vector<float> out(2 * 77);
    std::vector<size_t> misses;
    cache->Lookup(*table, keys, 77, out.data(), misses);
    EXPECT_THAT(misses, ::testing::ElementsAre(1));
    EXPECT_TRUE(std::equal(rows[0].begin(), rows[0].end(), out.begin()));

    out[100] = -INFINITY;
    out[130] = NAN;
    EXPECT_EQ(FindNonFinite(out), 100U);
    EXPECT_EQ(FindNonFinite(std::span(out).subspan(101)), 29U);
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace
}  // namespace hotrow::test
