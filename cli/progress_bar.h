#ifndef HOTROW_CLI_PROGRESS_BAR_H_
#define HOTROW_CLI_PROGRESS_BAR_H_

#include <chrono>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace hotrow::cli {

// One line on standard error that is drawn anew as work goes on, if that is a terminal. The line is
// erased at the end. Meanwhile SIGINT, SIGTERM and SIGHUP cancel the work, so that it can clean up,
// and a second one ends the process. One at a time.
class ProgressBar {
 public:
  ProgressBar();
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  // `done` is from 0 to 1. Fails with Cancelled after a signal.
  absl::Status Show(std::string_view verb, double done, uint64_t rows);

 private:
  using Clock = std::chrono::steady_clock;

  const bool is_terminal_;
  std::string verb_;  // Empty until something has been drawn.
  Clock::time_point started_ = Clock::now();
  Clock::time_point drawn_;
};

}  // namespace hotrow::cli

#endif  // HOTROW_CLI_PROGRESS_BAR_H_
