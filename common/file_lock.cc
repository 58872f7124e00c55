// The lock is Linux's "open file description lock". A classic record lock would end as soon as the
// process closed any descriptor of the file, as one that copies the directory does.

#include "common/file_lock.h"

#include <fcntl.h>
#include <pthread.h>

#include <cerrno>
#include <mutex>
#include <vector>

#include "common/private_mode.h"
#include "common/status.h"

namespace hotrow {
namespace {

// A forked child shares the description, and would keep the lock after its parent had been killed.
struct LockedFiles {
  // Never destroyed, so that a static destructor can still release a lock.
  static LockedFiles& Get() {
    static LockedFiles* const files = new LockedFiles;
    [[maybe_unused]] static const int registered =
        pthread_atfork([] { files->mutex.lock(); }, [] { files->mutex.unlock(); },
                       [] {
                         for (UniqueFd* const fd : files->fds) *fd = UniqueFd();
                         files->mutex.unlock();
                       });
    return *files;
  }

  std::mutex mutex;
  std::vector<UniqueFd*> fds;
};

bool SetLock(const UniqueFd& fd, int16_t type) {
  const struct flock whole_file = {.l_type = type, .l_whence = SEEK_SET};
  return fcntl(fd.get(), F_OFD_SETLK, &whole_file) == 0;
}

}  // namespace

absl::StatusOr<std::unique_ptr<FileLock>> FileLock::TryAcquire(const std::string& path) {
  LockedFiles& files = LockedFiles::Get();
  const std::lock_guard no_fork(files.mutex);
  UniqueFd fd(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, PrivateFileMode(path)));
  if (!fd.valid() || !SetLock(fd, F_WRLCK)) {
    const int cause = errno;
    if (fd.valid() && (cause == EAGAIN || cause == EACCES)) return nullptr;
    return Error(cause == ENOSPC || cause == EDQUOT ? absl::StatusCode::kResourceExhausted
                                                    : absl::StatusCode::kInternal,
                 "cannot lock {}: {}", Quote(path), ErrnoText(cause));
  }
  std::unique_ptr<FileLock> lock(new FileLock);
  lock->fd_ = std::move(fd);
  files.fds.push_back(&lock->fd_);
  return lock;
}

FileLock::~FileLock() {
  LockedFiles& files = LockedFiles::Get();
  const std::lock_guard no_fork(files.mutex);
  // Closing is not enough while a child that is just starting still has the descriptor.
  if (fd_.valid()) SetLock(fd_, F_UNLCK);
  fd_ = UniqueFd();
  std::erase(files.fds, &fd_);
}

}  // namespace hotrow
