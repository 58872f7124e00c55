#include "cli/progress_bar.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>

#include "common/counted.h"

namespace hotrow::cli {
namespace {

constexpr char kEraseLine[] = "\r\x1b[K";

std::atomic<bool> is_interrupted{false};

// A signal that the parent has us ignore, as a shell does for a background job, stays ignored.
void HandleInterrupts(void (*handler)(int)) {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action = {};
    if (sigaction(signal, nullptr, &action) != 0 || action.sa_handler == SIG_IGN) continue;
    action.sa_handler = handler;
    action.sa_flags = SA_RESETHAND | SA_RESTART;
    sigaction(signal, &action, nullptr);
  }
}

size_t TerminalColumns() {
  winsize size = {};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col != 0 ? size.ws_col : 80;
}

}  // namespace

ProgressBar::ProgressBar() : is_terminal_(isatty(STDERR_FILENO) != 0) {
  HandleInterrupts([](int) { is_interrupted = true; });
}

ProgressBar::~ProgressBar() {
  HandleInterrupts(SIG_DFL);
  if (!verb_.empty()) std::fputs(kEraseLine, stderr);
}

absl::Status ProgressBar::Show(std::string_view verb, double done, uint64_t rows) {
  constexpr size_t kWidth = 24;
  if (is_interrupted) return absl::CancelledError("interrupted");
  const Clock::time_point now = Clock::now();
  const bool is_same = verb == verb_;
  if (!is_terminal_ || (is_same && done < 1 && now - drawn_ < std::chrono::milliseconds(100))) {
    return absl::OkStatus();
  }
  if (!is_same && !verb_.empty()) started_ = now;
  verb_ = verb;
  drawn_ = now;
  done = std::clamp(done, 0.0, 1.0);
  std::string line = fmt::format("{} [{:<{}}] {:3}%  {}", verb,
                                 std::string(static_cast<size_t>(done * kWidth), '#'), kWidth,
                                 static_cast<int>(100 * done), Counted(rows, "row"));
  const double seconds = std::chrono::duration<double>(now - started_).count();
  if (seconds > 1 && done > 0 && done < 1) {
    line += fmt::format(", {:.0f} s left", seconds * (1 - done) / done);
  }
  // A line that wraps could not be erased.
  std::fputs((kEraseLine + line.substr(0, TerminalColumns() - 1)).c_str(), stderr);
  return absl::OkStatus();
}

}  // namespace hotrow::cli
