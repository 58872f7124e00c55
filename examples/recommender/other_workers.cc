#include "examples/recommender/other_workers.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "common/status.h"
#include "common/unique_fd.h"

namespace recommender {
namespace {

absl::Status CannotFork() {
  return hotrow::Error(absl::StatusCode::kResourceExhausted, "cannot start the workers: {}",
                       hotrow::ErrnoText(errno));
}

}  // namespace

OtherWorkers::~OtherWorkers() {
  for (const pid_t child : children_) kill(child, SIGKILL);
  Wait().IgnoreError();
  Begin();
}

absl::Status OtherWorkers::Fork(uint32_t workers,
                                const std::function<absl::Status(uint32_t)>& work) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return CannotFork();
  const hotrow::UniqueFd waiting(ends[0]);
  gate_ = ends[1];
  const pid_t parent = getpid();
  for (uint32_t number = 1; number < workers; ++number) {
    const pid_t child = fork();
    if (child < 0) return CannotFork();
    if (child > 0) {
      children_.push_back(child);
      continue;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(gate_);
    char nothing = 0;
    if (read(waiting.get(), &nothing, 1) != 0 || getppid() != parent) _exit(EXIT_FAILURE);
    const absl::Status status = work(number);
    if (status.ok()) _exit(EXIT_SUCCESS);
    std::fputs(fmt::format("error: worker {}: {}\n", number, hotrow::Message(status)).c_str(),
               stderr);
    _exit(EXIT_FAILURE);
  }
  return absl::OkStatus();
}

void OtherWorkers::Begin() {
  if (gate_ >= 0) close(std::exchange(gate_, -1));
}

absl::Status OtherWorkers::Wait() {
  absl::Status result;
  for (size_t i = 0; i < children_.size(); ++i) {
    int status = -1;
    waitpid(children_[i], &status, 0);
    if (status == 0) continue;
    result.Update(hotrow::Error(absl::StatusCode::kInternal, "worker {} failed", i + 1));
  }
  children_.clear();
  return result;
}

}  // namespace recommender
