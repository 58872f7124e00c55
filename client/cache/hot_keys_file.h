#ifndef HOTROW_CLIENT_CACHE_HOT_KEYS_FILE_H_
#define HOTROW_CLIENT_CACHE_HOT_KEYS_FILE_H_

#include <cstdint>
#include <cstdio>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/draft_file.h"
#include "hotrow/key.h"

namespace hotrow::internal {

// Some keys of one table that are equally used. docs/disk-format.md describes a file of them.
struct KeyGroup {
  static constexpr size_t kMostKeys = 65536;

  std::string table;
  uint8_t uses = 0;
  std::vector<Key> keys;
};

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

// Writes such a file, which replaces its target only if it is committed. Not thread-safe.
class HotKeysWriter {
 public:
  absl::Status Open(const std::string& path);
  absl::Status Add(const KeyGroup& group);
  absl::Status Commit();

 private:
  std::unique_ptr<DraftFile> file_;
};

// Reads one, a group at a time. Not thread-safe.
class HotKeysReader {
 public:
  // Checks the whole file.
  static absl::StatusOr<HotKeysReader> Open(const std::string& path);

  size_t groups() const { return places_.size(); }
  // The most used come first.
  absl::StatusOr<KeyGroup> Read(size_t group) const { return ReadAt(places_[group].offset); }

 private:
  struct Place {
    int64_t offset;
    uint8_t uses;
  };

  HotKeysReader() = default;
  absl::StatusOr<KeyGroup> ReadAt(int64_t offset) const;

  std::string path_;
  std::unique_ptr<std::FILE, FileCloser> file_;
  std::vector<Place> places_;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CACHE_HOT_KEYS_FILE_H_
