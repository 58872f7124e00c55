// A library for LD_PRELOAD. Writes to the files under $FAULTY_DIRECTORY fail, are slow or hang for
// as long as there is a file of that name followed by ".full", ".slow" or ".hung".
// With ".unreadable", reads hang, and with ".unsynced", the syncs of log files do.

#undef _FORTIFY_SOURCE  // Which has a pread of its own.

#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <string>
#include <string_view>
#include <thread>

namespace {

constexpr auto kDelay = std::chrono::milliseconds(30);

bool DiskOfFileIs(int fd, const char* state, const char* folder = "/") {
  const char* const variable = std::getenv("FAULTY_DIRECTORY");
  if (variable == nullptr) return false;
  const std::string directory = variable;
  std::array<char, 4096> path{};
  const std::string link = "/proc/self/fd/" + std::to_string(fd);
  return readlink(link.c_str(), path.data(), path.size() - 1) >= 0 &&
         std::string_view(path.data()).starts_with(directory + folder) &&
         access((directory + state).c_str(), F_OK) == 0;
}

bool DiskTakesWrite(int fd) {
  if (DiskOfFileIs(fd, ".slow")) std::this_thread::sleep_for(kDelay);
  while (DiskOfFileIs(fd, ".hung")) std::this_thread::sleep_for(kDelay);
  return !DiskOfFileIs(fd, ".full");
}

ssize_t ReadThrough(int fd, void* bytes, size_t size, off64_t offset) {
  while (DiskOfFileIs(fd, ".unreadable")) std::this_thread::sleep_for(kDelay);
  return reinterpret_cast<ssize_t (*)(int, void*, size_t, off64_t)>(dlsym(RTLD_NEXT, "pread64"))(
      fd, bytes, size, offset);
}

template <typename... Args>
ssize_t WriteThrough(const char* function, int fd, Args... args) {
  if (!DiskTakesWrite(fd)) {
    errno = ENOSPC;
    return -1;
  }
  return reinterpret_cast<ssize_t (*)(int, Args...)>(dlsym(RTLD_NEXT, function))(fd, args...);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved.
#pragma GCC visibility push(default)
extern "C" {

ssize_t pread(int fd, void* bytes, size_t size, off_t offset) {
  return ReadThrough(fd, bytes, size, offset);
}

ssize_t pread64(int fd, void* bytes, size_t size, off64_t offset) {
  return ReadThrough(fd, bytes, size, offset);
}

int fdatasync(int fd) {
  while (DiskOfFileIs(fd, ".unsynced", "/log/")) std::this_thread::sleep_for(kDelay);
  return reinterpret_cast<int (*)(int)>(dlsym(RTLD_NEXT, "fdatasync"))(fd);
}

ssize_t write(int fd, const void* bytes, size_t size) {
  return WriteThrough("write", fd, bytes, size);
}

ssize_t pwrite(int fd, const void* bytes, size_t size, off_t offset) {
  return WriteThrough("pwrite", fd, bytes, size, offset);
}

ssize_t pwrite64(int fd, const void* bytes, size_t size, off64_t offset) {
  return WriteThrough("pwrite64", fd, bytes, size, offset);
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
