// Training with results and gradients in 16 bits or with gaps, and with int32 keys and offsets.

#include <deque>
#include <map>
#include <random>

#include "tests/cuda/given_arrays.h"
#include "tests/train/trained_tables.h"

namespace hotrow::test {
namespace {

using Int32s = std::vector<int32_t>;

class TrainFormatsTest : public TrainTest {
 protected:
  struct Input {
    size_t rows() const { return pooling == Pooling::kNone ? keys.size() : offsets.size(); }

    size_t table;
    Int32s keys;
    Pooling pooling = Pooling::kNone;
    Int32s offsets;
    Floats weights;
  };

  // Trains two like sets of tables: one with floats and 64-bit integers on the CPU, and one with
  // int32 and each of the forms.
  void ExpectSameTraining(const std::vector<TableSpec>& specs, const std::vector<Input>& inputs) {
    std::vector<std::string> plain_names, names;
    for (size_t i = 0; i < specs.size(); ++i) {
      Must(store_.CreateTable(plain_names.emplace_back("plain" + std::to_string(i)), specs[i]));
      Must(store_.CreateTable(names.emplace_back("formed" + std::to_string(i)), specs[i]));
    }
    const Trainer plain = Must(store_.CreateTrainer(plain_names, {4 * kMiB, "cpu"}));
    const Trainer formed = NewTrainer({.cache_bytes = 4 * kMiB}, names);
    for (const Form& form : EveryForm(!on_cpu())) {
      SCOPED_TRACE(form.ToString());
      std::deque<Keys> keys;
      std::deque<Offsets> offsets;
      std::deque<Given<int32_t>> int32s;
      std::deque<GivenRows> given;
      std::vector<Floats> expected, gradients;
      std::vector<Feature> plain_features, features;
      std::vector<RowArray> results, given_gradients;
      for (const Input& in : inputs) {
        const size_t dim = specs[in.table].dim;
        plain_features.push_back(
            {plain_names[in.table], keys.emplace_back(in.keys.begin(), in.keys.end()), in.pooling,
             offsets.emplace_back(in.offsets.begin(), in.offsets.end()), in.weights});
        features.push_back({names[in.table], int32s.emplace_back(in.keys, form.on_device).span(),
                            in.pooling, int32s.emplace_back(in.offsets, form.on_device).span(),
                            in.weights});
        expected.emplace_back(in.rows() * dim);
        gradients.push_back(Rounded(RandomFloats(in.rows() * dim), form.dtype));
        results.push_back(given.emplace_back(expected.back(), dim, form).array());
        given_gradients.push_back(given.emplace_back(gradients.back(), dim, form).array());
      }
      const Batch plain_batch = plain.Prefetch(plain_features);
      const Batch batch = formed.Prefetch(features);
      for (const auto backward : {&Trainer::Backward, &Trainer::BackwardInPlace}) {
        ASSERT_OK(plain.Forward(plain_batch, {expected.begin(), expected.end()}));
        ASSERT_OK(formed.Forward(batch, results));
        for (size_t i = 0; i < inputs.size(); ++i)
          EXPECT_TRUE(given[2 * i].Holds(expected[i])) << i;
        ASSERT_OK(plain.Backward(plain_batch, gradients));
        ASSERT_OK((formed.*backward)(batch, given_gradients, {}));
        EXPECT_EQ(Must(formed.GradientNorms()), Must(plain.GradientNorms()));
        ASSERT_OK(plain.Step());
        ASSERT_OK(formed.Step());
      }
    }
    ASSERT_OK(plain.Close());
    ASSERT_OK(formed.Close());
    for (size_t i = 0; i < specs.size(); ++i) {
      EXPECT_TRUE(SameBits(StoredRows(Must(store_.GetTable(names[i]))),
                           StoredRows(Must(store_.GetTable(plain_names[i])))));
    }
  }

  Floats RandomFloats(size_t count) {
    Floats values(count);
    for (float& value : values) value = std::normal_distribution<float>()(random_);
    return values;
  }

  // From -distinct / 2 on.
  Int32s RandomKeys(size_t count, int32_t distinct) {
    Int32s keys(count);
    for (int32_t& key : keys) key = static_cast<int32_t>(random_() % distinct) - distinct / 2;
    return keys;
  }

  std::mt19937_64 random_{1};
};
HOTROW_TEST_ON(TrainFormatsTest, AllDevices());

TEST_P(TrainFormatsTest, OddDimsAndMeansTrainAsWithFloatsInEveryForm) {
  ExpectSameTraining({{.dim = 7, .dtype = Dtype::kFp16, .seed = 1, .optimizer = Optimizer::kAdam},
                      {.dim = 1, .seed = 2, .optimizer = Optimizer::kSgd},
                      {.dim = 12, .seed = 3, .optimizer = Optimizer::kSgd}},
                     {{2, RandomKeys(30, 20), Pooling::kMean, {0, 9, 9, 25}},
                      {0, {INT32_MIN, -1, 5, INT32_MAX, 5}},
                      {1, RandomKeys(9, 6), Pooling::kSum, {0, 1, 3, 4, 8}, RandomFloats(9)},
                      {2, RandomKeys(3, 20), Pooling::kMean, {0, 1}},
                      {0, RandomKeys(150, 9), Pooling::kMean, {0}},
                      {1, {}}});
}

// Their keys occur once, a few times, and more often than one team adds up.
TEST_P(TrainFormatsTest, WholeQuadsTrainAsWithFloatsInEveryForm) {
  Int32s with_hot_key = RandomKeys(30, 12);
  with_hot_key.resize(300);
  ExpectSameTraining(
      {{.dim = 8, .seed = 1, .optimizer = Optimizer::kSgd},
       {.dim = 36, .seed = 2, .optimizer = Optimizer::kRowwiseAdagrad},
       {.dim = 132, .dtype = Dtype::kBf16, .seed = 3, .optimizer = Optimizer::kAdagrad}},
      {{0, with_hot_key},
       {1, RandomKeys(20, 12), Pooling::kSum, {0, 4, 4, 11}, RandomFloats(20)},
       {2, RandomKeys(6, 9)},
       {0, RandomKeys(10, 99), Pooling::kSum, {0, 7}}});
}

// The CPU too reads the floats of such a batch where they lie.
TEST_P(TrainFormatsTest, OneFeatureForEachTableTrainsAsWithFloatsInEveryForm) {
  ExpectSameTraining({{.dim = 200, .seed = 1, .optimizer = Optimizer::kAdagrad},
                      {.dim = 4, .seed = 2, .optimizer = Optimizer::kSgd},
                      {.dim = 9, .seed = 3, .optimizer = Optimizer::kSgd}},
                     {{2, RandomKeys(40, 12)},
                      {1, {}},
                      {0, RandomKeys(20, 12), Pooling::kSum, {0, 4, 4, 11}, RandomFloats(20)}});
}

// A GPU sums the tiles of the larger numbers of lengths first.
TEST_P(TrainFormatsTest, LengthsTrainAsOffsetsDo) {
  const TableSpec spec = {.dim = 2, .seed = 1, .optimizer = Optimizer::kSgd};
  const Table by_offsets = Must(store_.CreateTable("offsets", spec));
  const Table by_lengths = Must(store_.CreateTable("lengths", spec));
  const Trainer plain = Must(store_.CreateTrainer({"offsets"}, {kMiB, "cpu"}));
  const Trainer formed = NewTrainer({.cache_bytes = kMiB}, {"lengths"});
  for (const size_t count : {1, 700, 4700}) {
    const RandomBags few(600, random_), many(count, random_);
    const Int32s few_keys = RandomKeys(few.keys, 50), many_keys = RandomKeys(many.keys, 50);
    Given narrow(Int32s(many.lengths.begin(), many.lengths.end()), !on_cpu());
    const std::vector<Floats> gradients = {RandomFloats(2 * 600), RandomFloats(2 * count)};
    const auto step = [&](const Trainer& trainer, OffsetArray first, OffsetArray second) {
      const Batch batch = trainer.Prefetch(
          {{"", few_keys, Pooling::kSum, first}, {"", many_keys, Pooling::kMean, second}});
      std::vector<Floats> rows = gradients;
      Check(trainer.Forward(batch, {rows[0], rows[1]}));
      Check(trainer.Backward(batch, gradients));
      Must(trainer.Step());
      return rows;
    };
    EXPECT_TRUE(step(formed, Lengths(few.lengths), Lengths(narrow.span())) ==
                step(plain, few.offsets, many.offsets))
        << count;
  }
  ASSERT_OK(plain.Close());
  ASSERT_OK(formed.Close());
  EXPECT_TRUE(SameBits(StoredRows(by_lengths), StoredRows(by_offsets)));
}

// The wide table's sums are more than two tiles, and their magnitudes make the order matter.
TEST_P(TrainFormatsTest, NormsAreRightAndHaveTheBitsOfTheCpu) {
  constexpr size_t kDim = 333;
  constexpr size_t kKeys = 101;
  for (const std::string name : {"a", "b", "c"})
    Must(store_.CreateTable(name, CounterSpec(name == "c" ? kDim : 1)));
  Floats wide = RandomFloats(kDim * kKeys);
  for (float& value : wide) value = std::ldexp(value, static_cast<int>(random_() % 30));
  const auto norms = [&](const std::string& device) {
    const Trainer trainer = Must(store_.CreateTrainer({"a", "b", "c"}, {kMiB, device}));
    const Batch batch = trainer.Prefetch({{"a", Keys{7, 7}}, {"c", Sequence(0, kKeys)}});
    std::vector<Floats> rows = {Floats(2), wide};
    Check(trainer.Forward(batch, {rows[0], rows[1]}));
    Check(trainer.Backward(batch, {Floats{-1, -2}, wide}));
    std::map<double, std::vector<double>> by_type;
    for (const double p : {1.0, 2.0, 0.5, double{INFINITY}})
      by_type[p] = Must(trainer.GradientNorms(p));
    Check(trainer.Close());
    return by_type;
  };
  const std::string device = on_cpu() ? "cpu" : "cuda";
  const auto found = norms(device);
  EXPECT_EQ(found, norms("cpu"));
  for (const auto& [p, by_table] : found) {
    long double total = 0;
    for (const long double value : wide) {
      total =
          std::isinf(p) ? std::max(total, std::abs(value)) : total + std::pow(std::abs(value), p);
    }
    const double expected = std::isinf(p) ? total : std::pow(total, 1 / p);
    EXPECT_NEAR(by_table[0], 3, 1e-12) << p;
    EXPECT_EQ(by_table[1], 0) << p;
    EXPECT_NEAR(by_table[2] / expected, 1, 1e-12) << p;
  }
  for (const size_t at : {size_t{0}, wide.size() - 1}) {
    const float before = std::exchange(wide[at], NAN);
    for (const auto& [p, by_table] : norms(device)) EXPECT_TRUE(std::isnan(by_table[2])) << p;
    wide[at] = before;
  }
}

TEST_P(TrainFormatsTest, WrongLengthsAreRefused) {
  Must(store_.CreateTable("narrow", CounterSpec(1)));
  const Trainer trainer = NewTrainer({.cache_bytes = kMiB}, {"narrow"});
  std::vector<Offsets> wrong(std::begin(kWrongLengths), std::end(kWrongLengths));
  wrong.push_back({2});
  for (const Offsets& each : wrong) {
    Given lengths(each, !on_cpu());
    Floats sums(each.size());
    const Batch batch =
        trainer.Prefetch({{"", Keys{1, 2, 3}, Pooling::kSum, Lengths(lengths.span())}});
    EXPECT_TRUE(Fails(
        trainer.Forward(batch, {sums}), absl::StatusCode::kInvalidArgument,
        "the lengths for table \"narrow\" must not be negative, and must add up to its 3 keys"));
  }
}

TEST_P(TrainFormatsTest, AnInfinityOrNanInSixteenBitsSkipsTheStepEvenInAnEmptyBag) {
  const Table table = Must(store_.CreateTable("wide", CounterSpec(4)));
  const Trainer trainer = NewTrainer({.cache_bytes = kMiB}, {"wide"});
  const Batch batch = trainer.Prefetch({{"wide", Int32s{1, 2}, Pooling::kSum, Int32s{0, 1, 1}}});
  ForwardOf(trainer, batch, 12);
  for (const Form& form : EveryForm(!on_cpu())) {
    for (const auto backward : {&Trainer::Backward, &Trainer::BackwardInPlace}) {
      for (const size_t at : {0, 7, 11}) {
        Floats values(12, 1);
        values[at] = at == 11 ? NAN : -INFINITY;
        GivenRows gradients(values, 4, form);
        ASSERT_OK((trainer.*backward)(batch, {gradients.array()}, {}));
        EXPECT_EQ(Must(trainer.Step({.loss_scale = 1})), StepOutcome::kSkipped)
            << form.ToString() << ", at " << at;
      }
    }
  }
  GivenRows largest(Floats(12, -65504), 4, {Dtype::kFp16, 0, 0, !on_cpu()});
  ASSERT_OK(trainer.BackwardInPlace(batch, {largest.array()}));
  EXPECT_EQ(Must(trainer.Step({.loss_scale = 2})), StepOutcome::kApplied);
  ASSERT_OK(trainer.Close());
  EXPECT_EQ(Must(table.Lookup(Keys{1, 2})), Floats(8, 32752));
}

TEST_P(TrainFormatsTest, WrongArraysAreRefusedAndTheJobGoesOn) {
  const Trainer trainer = NewTrainer({.cache_bytes = kMiB});
  const Batch batch = trainer.Prefetch({{"t", Int32s{1, 2}}});
  ForwardOf(trainer, batch, 4);
  Given memory(Floats(16), !on_cpu());
  char* const bytes = reinterpret_cast<char*>(memory.span().data());
  const auto refuses = [&](const RowArray& array, const std::string& words) {
    constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
    return Fails(trainer.Forward(batch, {array}), kInvalid, words) &&
           Fails(trainer.Backward(batch, {array}), kInvalid, words);
  };
  EXPECT_TRUE(refuses({Dtype::kInt8, bytes, 4}, "must be fp32, fp16 or bf16"));
  EXPECT_TRUE(refuses({Dtype::kFp16, bytes + 1, 4}, "aligned to 2 bytes"));
  EXPECT_TRUE(refuses({Dtype::kBf16, bytes, 4, 1}, "a stride of 1"));
  Given offsets(Int32s{0, -1}, !on_cpu());
  const Batch wrong = trainer.Prefetch({{"t", Int32s{1, 2}, Pooling::kSum, offsets.span()}});
  EXPECT_TRUE(Fails(trainer.Forward(wrong, {memory.span().first(4)}),
                    absl::StatusCode::kInvalidArgument, "fall from 0 to -1"));
  CountUp(trainer, table_, {1});
  EXPECT_EQ(ForwardOf(trainer, batch, 4), (Floats{1, 1, 0, 0}));
}

}  // namespace
}  // namespace hotrow::test
