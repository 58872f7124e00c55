#include "server/storage/spent_file.h"

#include "hotrow/size.h"

namespace hotrow::storage {
namespace {

constexpr uint64_t kFreedAheadBytes = 32 * kMiB;

}  // namespace

absl::Status SpentFile::Delete(const Directory& directory, std::string_view name, uint64_t bytes) {
  Release();
  uint64_t links = 0;  // Another may be in somebody's copy of the directory, which must stay whole.
  if (bytes > kFreedAheadBytes &&
      directory.file_system()->NumFileLinks(directory.PathOf(name), {}, &links, nullptr).ok() &&
      links == 1) {
    file_ = directory.OpenToAppend(name).value_or(nullptr);
  }
  first_bytes_ = bytes_ = bytes;
  absl::Status deleted = directory.Delete(name);
  if (!deleted.ok()) Release();
  return deleted;
}

void SpentFile::Shrink(uint64_t grown) {
  if (!held()) return;
  if (grown + kFreedAheadBytes >= first_bytes_) return Release();
  // Cuts within a huge page of the file's cache would split it.
  const uint64_t bytes = (first_bytes_ - grown - kFreedAheadBytes) / (2 * kMiB) * (2 * kMiB);
  if (bytes >= bytes_) return;
  bytes_ = bytes;
  if (!file_->Truncate(bytes, {}, nullptr).ok()) Release();
}

}  // namespace hotrow::storage
