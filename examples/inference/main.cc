// An inference worker that ranks items while the model is being updated, and a publisher that
// stands in for the training job. docs/serving.md explains it.

#include <fmt/core.h>

#include <charconv>
#include <cstdio>
#include <string>
#include <vector>

#include "common/status.h"
#include "examples/inference/model.h"
#include "examples/inference/worker.h"

namespace {

constexpr char kUsage[] =
    "usage: inference publish TARGET SECONDS\n"
    "       inference serve TARGET SECONDS [HOT_KEYS_FILE]\n";

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const bool publishes = words.size() == 3 && words[0] == "publish";
  const bool serves = (words.size() == 3 || words.size() == 4) && words[0] == "serve";
  if (!publishes && !serves) {
    std::fputs(kUsage, stderr);
    return 2;
  }
  double seconds = -1;
  const char* const end = words[2].data() + words[2].size();
  if (std::from_chars(words[2].data(), end, seconds).ptr != end || !(seconds >= 0)) {
    fmt::print(stderr, "error: SECONDS must be a number, 0 or more\n{}", kUsage);
    return 2;
  }

  const absl::StatusOr<hotrow::Store> store =
      hotrow::Store::Open(words[1], {.wait_for_server = true});
  const hotrow::Seconds duration{seconds};
  absl::Status status = store.status();
  if (status.ok()) {
    status = publishes ? inference::Publish(*store, duration)
                       : inference::Serve(*store, duration, words.size() == 4 ? words[3] : "");
  }
  if (!status.ok()) fmt::print(stderr, "error: {}\n", hotrow::Message(status));
  return status.ok() ? 0 : 1;
}
