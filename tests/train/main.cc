#include <gtest/gtest.h>

#include <iostream>

#include "tests/train/rank_process.h"

int main(int argc, char** argv) {
  using hotrow::test::RankProcesses;
  try {
    const std::vector<std::string> arguments(argv + 1, argv + argc);
    if (!arguments.empty() && arguments[0] == RankProcesses::kFlag) {
      RankProcesses::Main(std::span(arguments).subspan(1));
      return 0;
    }
    ::testing::InitGoogleTest(&argc, argv);
    return RUN_ALL_TESTS();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
