#include "tests/train/rank_process.h"

#include <csignal>
#include <filesystem>
#include <iostream>

#include "tests/support/eventually.h"
#include "tests/train/recording.h"
#include "tests/train/trained_tables.h"

namespace hotrow::test {

RankProcesses::RankProcesses(const Options& options) : paced_(options.paced) {
  const std::string program = std::filesystem::path(HotrowProgram()).replace_filename("train_test");
  for (uint32_t rank = 0; rank < options.ranks; ++rank) {
    std::vector<std::string> command;
    if (rank < options.hosts.size()) command = options.hosts[rank].launcher;
    command.insert(command.end(),
                   {program, kFlag, options.target, options.device,
                    std::to_string(options.cache_percent), std::to_string(options.timeout_s),
                    paced_ ? "paced" : "free", options.resumable ? "resumable" : ""});
    const std::string number = std::to_string(rank);
    // NCCL lets ranks share a GPU only if it takes them for different hosts.
    const std::vector<std::string> environment = {"RANK=" + number,
                                                  "WORLD_SIZE=" + std::to_string(options.ranks),
                                                  "LOCAL_RANK=0", "NCCL_HOSTID=rank" + number};
    ranks_.push_back(std::make_unique<Process>(command, environment));
  }
}

void RankProcesses::Advance() {
  const std::string waiting = "before step " + std::to_string(10 * advances_++) + "\n";
  Process& first = rank(0);
  AwaitTrue(waiting, [&] { return !first.Running() || first.out().ends_with(waiting); });
  if (first.Running()) first.Signal(SIGUSR1);
}

uint64_t RankProcesses::Finish() {
  while (paced_ && rank(0).Running()) Advance();
  uint64_t digest = 0;
  for (const std::unique_ptr<Process>& process : ranks_) {
    if (process->Wait() != 0) throw std::runtime_error("a rank failed: " + process->err());
    const std::string out = process->out();
    digest += std::stoull(out.substr(out.rfind("digest ") + 7));
  }
  return digest;
}

void RankProcesses::Main(std::span<const std::string> arguments) {
  sigset_t go;
  sigemptyset(&go);
  sigaddset(&go, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &go, nullptr);

  const Store store = Must(Store::Open(arguments[0], {.timeout = Seconds(120)}));
  const Trainer trainer = Must(store.CreateTrainer(
      CreateRecordedTables(store), {.cache_bytes = RecordedCacheBytes(std::stoi(arguments[2])),
                                    .device = arguments[1],
                                    .publish_interval = Seconds(0.05),
                                    .job = arguments[5],
                                    .timeout = Seconds(std::stod(arguments[3]))}));
  int first_step = 0;
  if (const auto saved = Must(store.ListCheckpoints()); !saved.empty()) {
    first_step = std::stoi(Must(trainer.Restore(saved.back().name)).metadata.at("step"));
  }
  const auto pace = [&](int step) {
    if (!arguments[5].empty() && step % 20 == 0 && step > first_step) {
      const std::string number = std::to_string(step);
      Must(trainer.Checkpoint(number, {.metadata = {{"step", number}}, .keep = 2}));
    }
    if (arguments[4] != "paced" || trainer.rank() != 0 || step % 10 != 0) return;
    std::cout << "before step " << step << std::endl;
    int signal = 0;
    sigwait(&go, &signal);
  };
  const uint64_t digest = PlayRecording(trainer, 2, kRecordedSteps, pace, first_step);
  Check(trainer.Close());
  std::cout << "digest " << digest << std::endl;
}

}  // namespace hotrow::test
