// Keeps the time for its parent, which is pytest. It prints the path of the clock, and ends when
// its input is closed.

#include <iostream>

#include "tests/support/stall_free_clock.h"

int main() try {
  const hotrow::test::Timekeeper keeper(getppid());
  std::cout << keeper.path() << '\n' << std::flush;
  std::cin.get();
  return EXIT_SUCCESS;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return EXIT_FAILURE;
}
