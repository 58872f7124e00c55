#include <gtest/gtest.h>

#include <random>

#include "tests/fuzz/targets.h"

namespace hotrow::fuzz {
namespace {

class FuzzTarget : public ::testing::TestWithParam<const char*> {};

// A seed that is refused would leave the fuzzer at the parser's door.
TEST_P(FuzzTarget, TakesItsSeedsAndRefusesSomeOfTheirMutations) {
  const std::unique_ptr<Target> target = MakeTarget(GetParam());
  const std::vector<std::string> seeds = target->Seeds();
  for (size_t i = 0; i < seeds.size(); ++i) {
    EXPECT_TRUE(MakeTarget(GetParam())->Run(seeds[i])) << "seed " << i;
  }
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 200; ++round) {
    std::string input = seeds[random() % seeds.size()];
    input[random() % input.size()] = static_cast<char>(random());
    if (round % 4 == 0) input.resize(random() % input.size());
    refused += target->Run(input) ? 0 : 1;
  }
  EXPECT_GT(refused, 10);
}

INSTANTIATE_TEST_SUITE_P(All, FuzzTarget, ::testing::ValuesIn(kTargetNames),
                         [](const auto& info) { return std::string(info.param); });

}  // namespace
}  // namespace hotrow::fuzz
