// The demo's options, and what it prints.

#ifndef HOTROW_EXAMPLES_RECOMMENDER_CONSOLE_H_
#define HOTROW_EXAMPLES_RECOMMENDER_CONSOLE_H_

#include <fmt/core.h>

#include <cstdio>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "examples/recommender/ratings.h"

namespace recommender {

struct Options {
  std::optional<std::string> data;
  std::string encoding;  // Of that file.
  bool verify = false;
  uint32_t workers = 1;
  bool async = false;
};

// Calls `run` with the options of the command line, reports its error, and returns the exit status.
int RunWithOptions(int argc, char** argv, absl::Status (*run)(const Options&));

// Reads the file of the options, or generates ratings, and says which.
absl::StatusOr<std::vector<Rating>> LoadRatings(const Options& options);

// Prints a line at once, also into a pipe.
template <typename... Args>
void Say(fmt::format_string<Args...> format, Args&&... args) {
  std::puts(fmt::vformat(format, fmt::make_format_args(args...)).c_str());
  std::fflush(stdout);
}

}  // namespace recommender

#endif  // HOTROW_EXAMPLES_RECOMMENDER_CONSOLE_H_
