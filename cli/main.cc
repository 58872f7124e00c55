#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>

#include "cli/command_line.h"
#include "cli/commands.h"
#include "cli/store_access.h"
#include "cli/url_passwords.h"
#include "common/status.h"

namespace hotrow::cli {
namespace {

// A file of the store must not take the number of a closed standard stream and get its output.
// Writes to the stand-in fail, as they would have.
void HoldClosedStandardStreams() {
  int fd = 0;
  do {
    fd = open("/dev/null", O_RDONLY);
  } while (fd >= 0 && fd <= STDERR_FILENO);
  if (fd >= 0) close(fd);
}

// Each connection, each of RocksDB's files and each file of a dump takes a descriptor.
void AllowManyFiles() {
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
}

Command Program() {
  return {
      .name = "hotrow",
      .help = "A parameter server for embedding tables",
      .parameters = WithStoreParameters({JsonParameter()}),
      .subcommands = {ServeCommand(), TableCommand(), PutCommand(), GetCommand(), EraseCommand(),
                      ImportCommand(), ExportCommand(), CheckpointCommand(), ModelCommand(),
                      LeaseCommand(), StatusCommand(), RebalanceCommand(), DrainCommand(),
                      UndrainCommand(), RemoveCommand(), VerifyCommand(), RecoverCommand(),
                      PlanCommand()},
  };
}

}  // namespace
}  // namespace hotrow::cli

int main(int argc, char** argv) try {
  namespace cli = hotrow::cli;
  // A closed pipe or a limit on file size is to be an error with a message, not a sudden end.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  cli::HoldClosedStandardStreams();
  cli::AllowManyFiles();

  const std::vector<std::string> words(argv + 1, argv + argc);
  // Every user of the machine can read a process's arguments.
  for (int i = 1; i < argc; ++i) cli::MaskPasswords({argv[i], std::strlen(argv[i])});

  const absl::Status status = cli::RunCommandLine(cli::Program(), words);
  if (status.ok()) return 0;
  std::string message(hotrow::Message(status));
  if (cli::IsUsageError(status)) cli::MaskPasswords(message);  // It may quote any argument.
  std::fputs(fmt::format("hotrow: {}\n", message).c_str(), stderr);
  return cli::IsUsageError(status) ? 2 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
