#ifndef HOTROW_TESTS_TRAIN_RANK_PROCESS_H_
#define HOTROW_TESTS_TRAIN_RANK_PROCESS_H_

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tests/support/process.h"

namespace hotrow::test {

// A job whose ranks are processes of this program, which play the recording. Errors throw.
class RankProcesses {
 public:
  static constexpr char kFlag[] = "--play-recording";

  struct Options {
    std::string target;
    std::string device = "cpu";
    uint32_t ranks = 1;
    int cache_percent = 10;
    double timeout_s = 120;
    bool paced = false;       // Whether rank 0 waits for Advance before every tenth step.
    std::vector<Host> hosts;  // By rank. The others run here.
    // Whether the job has a name, takes a checkpoint before every twentieth step, and starts from
    // the newest if there is one. Its digest is that of the steps which it takes.
    bool resumable = false;
  };

  explicit RankProcesses(const Options& options);

  Process& rank(size_t number) { return *ranks_.at(number); }

  // Lets a paced job take ten more steps, if it has any left, and returns when they have begun.
  void Advance();
  // Lets the job run to its end, and returns the sum of the ranks' digests.
  uint64_t Finish();

  // What a rank's process does, with the arguments after kFlag.
  static void Main(std::span<const std::string> arguments);

 private:
  const bool paced_;
  std::vector<std::unique_ptr<Process>> ranks_;
  int advances_ = 0;
};

}  // namespace hotrow::test

#endif  // HOTROW_TESTS_TRAIN_RANK_PROCESS_H_
