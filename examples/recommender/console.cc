#include "examples/recommender/console.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "common/status.h"
#include "examples/recommender/ratings_file.h"

namespace recommender {
namespace {

constexpr uint32_t kMostWorkers = 32;

int Fail(int exit_status, std::string_view message) {
  std::fputs(fmt::format("error: {}\n", message).c_str(), stderr);
  return exit_status;
}

}  // namespace

int RunWithOptions(int argc, char** argv, absl::Status (*run)(const Options&)) {
  Options options;
  for (int i = 1; i < argc; ++i) {
    const std::string_view word = argv[i];
    if (word == "--verify") {
      options.verify = true;
    } else if (word == "--data" && i + 1 < argc) {
      options.data = argv[++i];
    } else if (word == "--encoding" && i + 1 < argc) {
      options.encoding = argv[++i];
    } else if (word == "--async") {
      options.async = true;
    } else if (word == "--workers" && i + 1 < argc) {
      if (!absl::SimpleAtoi(argv[++i], &options.workers) || options.workers < 1 ||
          options.workers > kMostWorkers) {
        return Fail(2, fmt::format("--workers is {}, but must be from 1 to {}",
                                   hotrow::Quote(argv[i]), kMostWorkers));
      }
    } else {
      return Fail(2, fmt::format("cannot use {}: the options are --data FILE, --encoding NAME, "
                                 "--verify, --workers N and --async",
                                 hotrow::Quote(word)));
    }
  }
  if (options.verify && options.async && options.workers > 1) {
    return Fail(2,
                "--verify needs a result that repeats, which several --async workers do not give");
  }
  if (const absl::Status status = run(options); !status.ok()) {
    return Fail(1, hotrow::Message(status));
  }
  return std::ferror(stdout) == 0 ? 0 : Fail(1, "cannot write to standard output");
}

absl::StatusOr<std::vector<Rating>> LoadRatings(const Options& options) {
  if (!options.data) {
    std::vector<Rating> ratings = GenerateRatings();
    Say("Generated {} ratings; --data FILE trains on real ones", ratings.size());
    return ratings;
  }
  HOTROW_ASSIGN_OR_RETURN(RatingsFile file, ReadRatingsFile(*options.data, options.encoding));
  Say("Read {} ratings from {}", file.ratings.size(), hotrow::Quote(*options.data));
  if (const size_t skipped = file.skipped_lines.size(); skipped > 0) {
    constexpr size_t kMostShown = 10;
    file.skipped_lines.resize(std::min(skipped, kMostShown));
    Say("Skipped as header, title or comment: line {}{}", absl::StrJoin(file.skipped_lines, ", "),
        skipped > kMostShown ? fmt::format(" and {} more", skipped - kMostShown) : "");
  }
  return std::move(file.ratings);
}

}  // namespace recommender
