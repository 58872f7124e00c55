#include "common/row_codec.h"

#include <hwy/targets.h>

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <numeric>
#include <random>

#include "common/row_ops.h"
#include "tests/support/status_matchers.h"

namespace hotrow::test {
namespace {

namespace rc = row_codec;
using ::testing::ElementsAre;
using Row = std::vector<float>;

std::vector<uint32_t> WordsOf(const Row& row) {
  std::vector<uint32_t> words(row.size());
  std::transform(row.begin(), row.end(), words.begin(), [](float v) { return rc::BitsOf(v); });
  return words;
}

Row Packed(Dtype dtype, const Row& values) {
  Row packed(rc::PackedWords(dtype, values.size()), NAN);
  PackRows(dtype, values.size(), 1, values.data(), packed.data());
  return packed;
}

Row Unpacked(Dtype dtype, size_t dim, const Row& packed) {
  Row values(dim);
  UnpackRows(dtype, dim, 1, packed.data(), values.data());
  return values;
}

Row InitialFullRow(const TableSpec& spec, Key key) {
  Row row(FullRowFloats(spec), NAN);
  InitValues(spec, key, row.data());
  InitState(spec, row.data() + ValueWords(spec));
  return row;
}

Row SteppedRow(const TableSpec& spec, Key key, int steps) {
  Row row = InitialFullRow(spec, key);
  const Row gradient(spec.dim, 0.3F);
  for (int i = 0; i < steps; ++i) {
    EXPECT_FALSE(StepFullRows(spec, spec.lr, {&key, 1}, gradient.data(), row.data()));
  }
  return row;
}

// These values are part of the disk format and of the protocol.
TEST(Golden, PackedRows) {
  const Row values = {1, -2.5F, 0.1F};
  EXPECT_THAT(WordsOf(Packed(Dtype::kFp16, values)), ElementsAre(0xc1003c00, 0x2e66));
  EXPECT_THAT(WordsOf(Packed(Dtype::kBf16, values)), ElementsAre(0xc0203f80, 0x3dcd));
  EXPECT_THAT(WordsOf(Packed(Dtype::kInt8, values)),
              ElementsAre(0xbd00ff, rc::BitsOf(3.5F / 255), rc::BitsOf(-2.5F)));
}

TEST(Golden, RoundedSteps) {
  TableSpec spec = {.dim = 4, .dtype = Dtype::kFp16, .seed = 7, .optimizer = Optimizer::kSgd};
  EXPECT_THAT(WordsOf(SteppedRow(spec, 42, 20)),
              ElementsAre(0xabdea83d, 0xa903ac86, rc::BitsOf(20)));
  spec.dtype = Dtype::kBf16;
  EXPECT_THAT(WordsOf(SteppedRow(spec, 42, 20)),
              ElementsAre(0xbd7bbd09, 0xbd20bd91, rc::BitsOf(20)));
}

TEST(ScatteredRows, TakeTheSameStepOrAreLeftAsTheyWere) {
  const std::vector<Key> keys = {7, 8, 9};
  for (const Dtype dtype : {Dtype::kFp32, Dtype::kFp16, Dtype::kBf16}) {
    for (const Optimizer optimizer :
         {Optimizer::kSgd, Optimizer::kAdagrad, Optimizer::kRowwiseAdagrad, Optimizer::kAdam,
          Optimizer::kFtrl}) {
      for (const uint32_t dim : {1, 64, 77}) {
        const TableSpec spec = {.dim = dim, .dtype = dtype, .optimizer = optimizer, .lr = 4};
        Row first = SteppedRow(spec, 7, 2);
        Row second = SteppedRow(spec, 8, 2);
        Row third = SteppedRow(spec, 9, 2);
        Row gradients(keys.size() * dim, 0.3F);
        gradients[2 * dim - 1] = 3e38F;
        const std::vector<float*> rows = {first.data(), second.data(), third.data()};
        EXPECT_EQ(StepScatteredRows(spec, spec.lr, keys, gradients.data(), rows), 1);
        EXPECT_EQ(WordsOf(first), WordsOf(SteppedRow(spec, 7, 3)));
        EXPECT_EQ(WordsOf(second), WordsOf(SteppedRow(spec, 8, 2)));
        EXPECT_EQ(WordsOf(third), WordsOf(SteppedRow(spec, 9, 3)));
      }
    }
  }
}

struct HalfFormat {
  Dtype dtype;
  uint32_t infinity;
  uint32_t random_values;
  float (*from)(uint16_t);
  uint16_t (*nearest)(float);
  uint16_t (*at_random)(float, uint32_t);
};

const std::array<HalfFormat, 2> kHalfFormats = {{
    {Dtype::kFp16, rc::kFp16Infinity, 1 << 13, [](uint16_t b) { return rc::FromFp16(b); },
     [](float v) { return rc::ToFp16(v); }, [](float v, uint32_t r) { return rc::ToFp16(v, r); }},
    {Dtype::kBf16, rc::kBf16Infinity, 1 << 16, [](uint16_t b) { return rc::FromBf16(b); },
     [](float v) { return rc::ToBf16(v); }, [](float v, uint32_t r) { return rc::ToBf16(v, r); }},
}};

TEST(Halves, Fp16MeansWhatIeeeSays) {
  for (int bits = 0; bits < 0x7c00; ++bits) {
    const int exponent = bits >> 10;
    const double value = std::ldexp((bits & 0x3ff) + (exponent != 0 ? 0x400 : 0),  //
                                    std::max(exponent, 1) - 25);
    ASSERT_EQ(rc::FromFp16(bits), value);
    ASSERT_EQ(rc::FromFp16(bits | 0x8000), -value);
  }
}

TEST(Halves, EveryValueIsKeptAndEveryTieGoesToEven) {
  for (const HalfFormat& format : kHalfFormats) {
    for (uint32_t magnitude = 0; magnitude < format.infinity; ++magnitude) {
      for (const uint32_t bits : {magnitude, magnitude | 0x8000}) {
        const float value = format.from(bits);
        ASSERT_EQ(format.nearest(value), bits);
        ASSERT_EQ(format.at_random(value, 0), bits);
        ASSERT_EQ(format.at_random(value, ~0U), bits);
        if (magnitude + 1 == format.infinity) continue;
        const float next = format.from(bits + 1);
        const float tie = value + (next - value) / 2;
        ASSERT_EQ(format.nearest(tie), bits + bits % 2);
        ASSERT_EQ(format.nearest(std::nextafter(tie, value)), bits);
        ASSERT_EQ(format.nearest(std::nextafter(tie, next)), bits + 1);
      }
    }
  }
}

TEST(Halves, RandomRoundingIsExactOnAverage) {
  for (const HalfFormat& format : kHalfFormats) {
    for (const float value : {0.1F, -1234.567F, 1.9999F, 6.1e-5F, -3e-6F, 1e-8F}) {
      double sum = 0;
      for (uint32_t random = 0; random < format.random_values; ++random) {
        sum += format.from(format.at_random(value, random));
      }
      EXPECT_NEAR(sum / format.random_values, value, 0x1p-38);
    }
  }
}

TEST(Halves, WhetherAValueOverflowsDoesNotDependOnChance) {
  EXPECT_EQ(rc::ToFp16(65519.9F), 0x7bff);
  EXPECT_EQ(rc::ToFp16(65519.9F, ~0U), 0x7bff);
  EXPECT_EQ(rc::ToFp16(-65520, 0), 0xfc00);
  EXPECT_EQ(rc::ToFp16(NAN), rc::kFp16Infinity);
  EXPECT_EQ(rc::ToBf16(3.39e38F, ~0U), 0x7f7f);
  EXPECT_EQ(rc::ToBf16(FLT_MAX, 0), rc::kBf16Infinity);
  EXPECT_EQ(FindUnpackable(Dtype::kFp16, 2, Row{1, 65519.9F, 0, -65520}), 3U);
  EXPECT_EQ(FindUnpackable(Dtype::kBf16, 2, Row{1, 3.39e38F, FLT_MAX, 0}), 2U);
  EXPECT_EQ(FindUnpackable(Dtype::kInt8, 2, Row{0, 3e38F, -2e38F, 2e38F}), 3U);
}

TEST(Halves, TinyGradientsAddUpThoughMostStepsLeaveTheRowAsItIs) {
  constexpr int kSteps = 20000;
  constexpr float kGradient = 0x1p-18F;
  for (const HalfFormat& format : kHalfFormats) {
    // With one value, nothing but the count of steps differs from one step to the next.
    const TableSpec spec = {.dim = 1, .dtype = format.dtype, .optimizer = Optimizer::kSgd};
    std::vector<Key> keys(64);
    std::iota(keys.begin(), keys.end(), 0);
    Row rows;
    for (size_t i = 0; i < keys.size(); ++i) {
      rows.insert(rows.end(), {Packed(format.dtype, {1})[0], 0});
    }
    const Row gradients(keys.size(), kGradient);
    for (int step = 0; step < kSteps; ++step) {
      ASSERT_FALSE(StepFullRows(spec, 1, keys, gradients.data(), rows.data()));
    }
    double moved = 0;
    for (size_t i = 0; i < keys.size(); ++i) moved += 1 - format.from(rc::BitsOf(rows[2 * i]));
    EXPECT_NEAR(moved / keys.size(), kSteps * kGradient, 0.1 * kSteps * kGradient);
  }
}

TEST(Halves, AStepIsThatOfFp32RoundedToANeighbour) {
  for (const HalfFormat& format : kHalfFormats) {
    for (const Optimizer optimizer :
         {Optimizer::kSgd, Optimizer::kAdagrad, Optimizer::kRowwiseAdagrad, Optimizer::kAdam,
          Optimizer::kFtrl}) {
      const TableSpec spec = {.dim = 37, .dtype = format.dtype, .optimizer = optimizer};
      const Row before = SteppedRow(spec, 5, 3);
      const Row after = SteppedRow(spec, 5, 4);
      Row exact = Unpacked(spec.dtype, spec.dim, before);
      exact.insert(exact.end(), before.begin() + ValueWords(spec), before.end() - 1);
      StepRows(spec, spec.lr, 1, Row(spec.dim, 0.3F).data(), exact.data());
      const Row values = Unpacked(spec.dtype, spec.dim, after);
      for (size_t i = 0; i < spec.dim; ++i) {
        ASSERT_THAT(values[i], ::testing::AnyOf(format.from(format.at_random(exact[i], 0)),
                                                format.from(format.at_random(exact[i], ~0U))));
      }
      EXPECT_EQ(Row(after.begin() + ValueWords(spec), after.end() - 1),
                Row(exact.begin() + spec.dim, exact.end()));
    }
  }
}

TEST(Int8, IsWithinHalfAStepAndDoesNotDrift) {
  std::mt19937 random(1);
  std::uniform_real_distribution<float> unit(-1, 1);
  for (int i = 0; i < 300000; ++i) {
    // From rows that straddle zero to rows whose values are a few floats apart.
    const float width = std::ldexp(unit(random), static_cast<int>(random() % 240) - 145);
    const float centre = std::ldexp(width * unit(random), static_cast<int>(random() % 30) - 4);
    Row values(1 + i % 9);
    for (float& value : values) value = centre + width * unit(random);
    const Row once = Unpacked(Dtype::kInt8, values.size(), Packed(Dtype::kInt8, values));
    const Row twice = Unpacked(Dtype::kInt8, values.size(), Packed(Dtype::kInt8, once));
    ASSERT_EQ(WordsOf(twice), WordsOf(once)) << ::testing::PrintToString(WordsOf(values));

    const auto [least, greatest] = std::ranges::minmax(values);
    const double slack = 4 * FLT_EPSILON * std::max(-least, greatest) + 3e-36;
    for (size_t column = 0; column < values.size(); ++column) {
      ASSERT_NEAR(once[column], values[column], (greatest - least) / 510.0 + slack);
    }
  }
}

TEST(PackedRows, ThatNoClientWouldSendAreFound) {
  const auto malformed = [](Dtype dtype, size_t word, uint32_t bits) {
    Row row = Packed(dtype, {1, 2, 3});
    EXPECT_FALSE(FindMalformedRow(dtype, 3, 1, row.size(), row.data()));
    row[word] = std::bit_cast<float>(bits);
    return FindMalformedRow(dtype, 3, 1, row.size(), row.data()).has_value();
  };
  EXPECT_TRUE(malformed(Dtype::kFp16, 0, 0xfc000000));
  EXPECT_TRUE(malformed(Dtype::kFp16, 1, 0x00010000));
  EXPECT_TRUE(malformed(Dtype::kBf16, 1, 0x7fc0));
  EXPECT_TRUE(malformed(Dtype::kInt8, 0, 0x01000000));
  EXPECT_TRUE(malformed(Dtype::kInt8, 1, rc::BitsOf(1e37F)));
  EXPECT_TRUE(malformed(Dtype::kInt8, 2, rc::BitsOf(NAN)));
}

TEST(VectorCode, EveryInstructionSetPacksLikeTheScalarFunctions) {
  constexpr uint32_t kDim = 1001;
  std::mt19937 random(2);
  Row values(kDim);
  for (float& value : values) {
    value =
        std::ldexp(std::normal_distribution<float>()(random), 8 - static_cast<int>(random() % 36));
  }
  const auto [least, greatest] = std::ranges::minmax(values);
  const float scale = rc::Int8Scale(least, greatest);
  const std::array<std::pair<Dtype, std::function<float(float)>>, 3> scalar = {{
      {Dtype::kFp16, [](float v) { return rc::FromFp16(rc::ToFp16(v)); }},
      {Dtype::kBf16, [](float v) { return rc::FromBf16(rc::ToBf16(v)); }},
      {Dtype::kInt8,
       [scale, offset = least](float v) {
         return rc::FromInt8(rc::ToInt8(v, scale, offset), scale, offset);
       }},
  }};
  const TableSpec spec = {.dim = kDim, .dtype = Dtype::kFp16, .optimizer = Optimizer::kAdam};
  const Row stepped = SteppedRow(spec, 1, 5);
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (const auto& [dtype, round] : scalar) {
      Row expected(kDim);
      std::transform(values.begin(), values.end(), expected.begin(), round);
      EXPECT_EQ(WordsOf(Unpacked(dtype, kDim, Packed(dtype, values))), WordsOf(expected));
    }
    EXPECT_EQ(WordsOf(SteppedRow(spec, 1, 5)), WordsOf(stepped));
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace
}  // namespace hotrow::test
