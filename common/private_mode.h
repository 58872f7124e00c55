#ifndef HOTROW_COMMON_PRIVATE_MODE_H_
#define HOTROW_COMMON_PRIVATE_MODE_H_

#include <sys/stat.h>

#include <filesystem>
#include <string>

namespace hotrow {

// The permissions for a new directory that will hold rows or keys: its owner's alone. A parent with
// the setgid bit is meant to be shared, so there its group has them too, as far as the umask
// allows.
inline mode_t PrivateDirectoryMode(const std::string& path) {
  struct stat parent = {};
  const bool is_shared =
      stat((std::filesystem::path(path).parent_path() / ".").c_str(), &parent) == 0 &&
      (parent.st_mode & S_ISGID) != 0;
  return is_shared ? S_IRWXU | S_IRWXG : S_IRWXU;
}

// The same for a file.
inline mode_t PrivateFileMode(const std::string& path) { return PrivateDirectoryMode(path) & 0666; }

}  // namespace hotrow

#endif  // HOTROW_COMMON_PRIVATE_MODE_H_
