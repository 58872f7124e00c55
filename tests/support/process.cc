#include "tests/support/process.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <stdexcept>
#include <thread>

#include "common/deadline.h"
#include "tests/support/machine.h"
#include "tests/support/process_activity.h"

namespace hotrow::test {
namespace {

std::vector<char*> PointersTo(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size());
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  return pointers;
}

std::string ReadWhole(const UniqueFd& fd) {
  std::string text;
  char buffer[4096];
  for (;;) {
    const ssize_t got = pread(fd.get(), buffer, sizeof buffer, static_cast<off_t>(text.size()));
    if (got <= 0) return text;
    text.append(buffer, got);
  }
}

int ExitStatus(int wait_status) {
  return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 128 + WTERMSIG(wait_status);
}

}  // namespace

Process::Process(const std::vector<std::string>& command,
                 const std::vector<std::string>& environment)
    : out_(memfd_create("out", MFD_CLOEXEC)), err_(memfd_create("err", MFD_CLOEXEC)) {
  std::vector<char*> arguments = PointersTo(command);
  arguments.push_back(nullptr);
  std::vector<char*> variables = PointersTo(environment);
  for (char** variable = environ; *variable != nullptr; ++variable) variables.push_back(*variable);
  variables.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, out_.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, err_.get(), STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
  const int error =
      posix_spawnp(&pid_, arguments[0], &actions, &attributes, arguments.data(), variables.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::runtime_error("cannot run " + command[0]);
  StartedProcesses::Add(pid_);
}

Process::~Process() {
  Signal(SIGKILL);
  Wait();
  StartedProcesses::Remove(pid_);
}

void Process::Signal(int signal) const {
  if (status_ < 0) kill(pid_, signal);
}

void Process::Stop() const {
  Signal(SIGSTOP);
  siginfo_t info{};
  waitid(P_PID, pid_, &info, WSTOPPED | WEXITED | WNOWAIT);
}

bool Process::Running() {
  int wait_status = 0;
  if (status_ < 0 && waitpid(pid_, &wait_status, WNOHANG) == pid_)
    status_ = ExitStatus(wait_status);
  return status_ < 0;
}

int Process::Wait() {
  int wait_status = 0;
  if (status_ < 0 && waitpid(pid_, &wait_status, 0) == pid_) status_ = ExitStatus(wait_status);
  return status_;
}

std::string Process::out() const { return ReadWhole(out_); }
std::string Process::err() const { return ReadWhole(err_); }

size_t Process::StatusBytes(const std::string& field) const {
  return ProcBytes("/proc/" + std::to_string(pid_) + "/status", field);
}

double Process::CpuSeconds() const {
  const std::optional<std::chrono::nanoseconds> used = CpuTimeOfProcess(pid_);
  if (!used) throw std::runtime_error("cannot read a process's CPU time");
  return std::chrono::duration<double>(*used).count();
}

std::string HotrowProgram() {
  return std::filesystem::read_symlink("/proc/self/exe").replace_filename("hotrow");
}

uint16_t FreePort() {
  const UniqueFd fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t length = sizeof address;
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(fd.get(), generic, length) != 0 || getsockname(fd.get(), generic, &length) != 0) {
    throw std::runtime_error("no free port");
  }
  return ntohs(address.sin_port);
}

ServerProcess::ServerProcess(std::string data_dir, std::vector<std::string> flags, Host host)
    : data_dir_(std::move(data_dir)),
      flags_(std::move(flags)),
      launcher_(std::move(host.launcher)),
      address_(host.ip + ":0") {
  Start();
}

void ServerProcess::Kill() { process_.reset(); }

int ServerProcess::Terminate() {
  process_->Signal(SIGTERM);
  return process_->Wait();
}

void ServerProcess::Start() {
  constexpr std::string_view kScheme = "hotrow://";
  std::vector<std::string> command = {HotrowProgram(), "serve",    "--data-dir",
                                      data_dir_,       "--listen", address_};
  // Other addresses are those of a test's private network.
  if (!address_.starts_with("127.")) command.emplace_back("--insecure");
  command.insert(command.begin(), launcher_.begin(), launcher_.end());
  command.insert(command.end(), flags_.begin(), flags_.end());
  process_ = std::make_unique<Process>(command);
  const Deadline deadline = Deadline::After(std::chrono::seconds(120));
  while (process_->Running() && !deadline.expired()) {
    const std::string out = process_->out();
    if (const size_t at = out.rfind(kScheme); at != std::string::npos && out.ends_with('\n')) {
      // Written once only, since other threads may be reading it during a restart.
      if (address_.ends_with(":0")) {
        address_ = out.substr(at + kScheme.size(), out.size() - at - kScheme.size() - 1);
      }
      return;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  throw std::runtime_error("the server did not start: " + process_->err());
}

}  // namespace hotrow::test
