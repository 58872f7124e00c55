#include "client/cache/hot_keys_file.h"

#include <xxhash.h>

#include <algorithm>

#include "common/status.h"

namespace hotrow::internal {
namespace {

constexpr std::string_view kHotKeysMagic = "hotkeys\x01";  // The last byte is the version.

struct GroupHead {
  uint32_t keys = 0;  // 0 in the group that ends the file.
  uint16_t uses = 0;
  uint16_t name_bytes = 0;
};

uint64_t GroupChecksum(const GroupHead& head, const KeyGroup& group) {
  const uint64_t of_head = XXH3_64bits(&head, sizeof head);
  const uint64_t of_name = XXH3_64bits_withSeed(group.table.data(), group.table.size(), of_head);
  return XXH3_64bits_withSeed(group.keys.data(), group.keys.size() * sizeof(Key), of_name);
}

bool Get(std::FILE* file, void* to, size_t bytes) {
  return bytes == 0 || std::fread(to, bytes, 1, file) == 1;
}

}  // namespace

absl::Status HotKeysWriter::Open(const std::string& path) {
  HOTROW_ASSIGN_OR_RETURN(file_, DraftFile::Create(path));
  return file_->Append(kHotKeysMagic);
}

absl::Status HotKeysWriter::Add(const KeyGroup& group) {
  const GroupHead head = {static_cast<uint32_t>(group.keys.size()), group.uses,
                          static_cast<uint16_t>(group.table.size())};
  const uint64_t checksum = GroupChecksum(head, group);
  HOTROW_RETURN_IF_ERROR(file_->Append(&head, sizeof head));
  HOTROW_RETURN_IF_ERROR(file_->Append(group.table));
  HOTROW_RETURN_IF_ERROR(file_->Append(group.keys.data(), head.keys * sizeof(Key)));
  return file_->Append(&checksum, sizeof checksum);
}

absl::Status HotKeysWriter::Commit() {
  HOTROW_RETURN_IF_ERROR(Add({}));
  return file_->Commit();
}

absl::StatusOr<HotKeysReader> HotKeysReader::Open(const std::string& path) {
  HotKeysReader reader;
  reader.path_ = path;
  reader.file_.reset(std::fopen(path.c_str(), "rbe"));
  std::FILE* const file = reader.file_.get();
  std::string magic(kHotKeysMagic.size(), 0);
  if (file == nullptr || (!Get(file, magic.data(), magic.size()) && std::ferror(file) != 0))
    return FileError("read hot keys", path);
  if (!magic.starts_with(kHotKeysMagic.substr(0, magic.size() - 1))) {
    return Invalid("{} is not a file of hot keys, as SaveHotKeys writes them", Quote(path));
  }
  if (magic != kHotKeysMagic) {
    return Invalid("hot keys {} are in format {}, but this hotrow reads only format 1", Quote(path),
                   static_cast<uint8_t>(magic.back()));
  }
  for (;;) {
    const int64_t offset = ftello(file);
    HOTROW_ASSIGN_OR_RETURN(const KeyGroup group, reader.ReadAt(offset));
    if (group.keys.empty()) break;
    reader.places_.push_back({offset, group.uses});
  }
  std::ranges::stable_sort(reader.places_, std::greater(), &Place::uses);
  return reader;
}

absl::StatusOr<KeyGroup> HotKeysReader::ReadAt(int64_t offset) const {
  std::FILE* const file = file_.get();
  const auto fault = [&](std::string_view what) {
    if (std::ferror(file) != 0) return FileError("read hot keys", path_);
    return Error(absl::StatusCode::kDataLoss, "hot keys {} are {} in the group at byte {}",
                 Quote(path_), what, offset);
  };
  if (fseeko(file, offset, SEEK_SET) != 0) return FileError("read hot keys", path_);
  GroupHead head;
  if (!Get(file, &head, sizeof head)) return fault("cut short");
  if (head.keys > KeyGroup::kMostKeys) return fault("damaged");
  KeyGroup group = {std::string(head.name_bytes, 0), static_cast<uint8_t>(head.uses),
                    std::vector<Key>(head.keys)};
  uint64_t checksum = 0;
  if (!Get(file, group.table.data(), head.name_bytes) ||
      !Get(file, group.keys.data(), head.keys * sizeof(Key)) ||
      !Get(file, &checksum, sizeof checksum)) {
    return fault("cut short");
  }
  if (checksum != GroupChecksum(head, group)) return fault("damaged");
  return group;
}

}  // namespace hotrow::internal
