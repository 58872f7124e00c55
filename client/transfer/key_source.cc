#include "client/transfer/key_source.h"

#include <filesystem>
#include <numeric>

#include "client/transfer/npy.h"
#include "client/transfer/readers.h"
#include "client/transfer/text_cells.h"
#include "common/counted.h"
#include "common/input/text_lines.h"

namespace hotrow::transfer {
namespace {

class CountedKeys final : public KeySource {
 public:
  absl::Status Next(std::span<Key> keys) override {
    std::iota(keys.begin(), keys.end(), std::exchange(next_, next_ + keys.size()));
    return absl::OkStatus();
  }

 private:
  Key next_ = 0;
};

class StoredKeys final : public KeySource {
 public:
  explicit StoredKeys(StoredArray keys) : keys_(std::move(keys)) {}

  absl::Status Next(std::span<Key> keys) override {
    return keys_.ReadKeys(std::exchange(next_, next_ + keys.size()), keys, scratch_);
  }

 private:
  const StoredArray keys_;
  uint64_t next_ = 0;
  std::vector<char> scratch_;
};

absl::Status WrongKeyCount(const InputFile& file, uint64_t keys, const StoredArray& rows) {
  return file.Fault("has {}, but {} has {}", Counted(keys, "key"), Quote(rows.file->path()),
                    Counted(rows.rows, "row"));
}

// A key on each line that is not empty. A text key keeps its leading spaces, which tell apart
// the tokens of some vocabularies.
class KeyLines final : public KeySource {
 public:
  KeyLines(const SharedFile& file, const ImportOptions& options, StoredArray rows)
      : file_(file),
        lines_(file, options.encoding),
        keys_(options.text_keys, options),
        rows_(std::move(rows)) {}

  absl::Status Next(std::span<Key> keys) override {
    for (Key& key : keys) {
      HOTROW_ASSIGN_OR_RETURN(const std::optional<Key> next, NextKey());
      if (!next) return WrongKeyCount(*file_, count_, rows_);
      key = *next;
    }
    return absl::OkStatus();
  }

  absl::Status CheckEnd() override {
    for (;;) {
      HOTROW_ASSIGN_OR_RETURN(const std::optional<Key> next, NextKey());
      if (!next) break;
    }
    return count_ == rows_.rows ? absl::OkStatus() : WrongKeyCount(*file_, count_, rows_);
  }

  absl::StatusOr<std::optional<Key>> NextKey() {
    for (;;) {
      HOTROW_ASSIGN_OR_RETURN(const std::optional<std::string_view> line, lines_.Next());
      if (!line) return std::nullopt;
      const std::string_view cell =
          keys_.text_keys() ? line->substr(0, line->find_last_not_of(" \t") + 1) : Trimmed(*line);
      if (cell.empty()) continue;
      const absl::StatusOr<Key> key = keys_.Read(cell);
      if (key.ok()) {
        ++count_;
        return *key;
      }
      // A header can be skipped safely: were it a key, the count would not come out.
      const bool is_header = !keys_.text_keys() && !std::exchange(has_header_, true) &&
                             count_ == 0 && rows_.rows > 1 && !StartsLikeANumber(cell);
      if (!is_header) return Annotate(key.status(), lines_.Place());
    }
  }

 private:
  const SharedFile file_;
  TextLines lines_;
  const KeyReader keys_;
  const StoredArray rows_;
  uint64_t count_ = 0;
  bool has_header_ = false;
};

absl::StatusOr<bool> HasLines(const InputFile& file, const ImportOptions& options) {
  HOTROW_RETURN_IF_ERROR(file.RefuseForeign("lines or npy"));
  if (!IsNpy(file)) return options.text_keys ? true : IsText(file, options.encoding);
  if (options.text_keys) return file.Fault("is an npy array, but text keys need a file of lines");
  return false;
}

absl::StatusOr<StoredArray> BinaryKeysOf(const SharedFile& packed) {
  HOTROW_ASSIGN_OR_RETURN(const SharedFile file, InputFile::Unpacked(packed));
  if (IsNpy(*file)) return ReadNpyKeys(file);
  if (file->size() % sizeof(Key) == 0) {
    return StoredArray{file, 0, kInt64, file->size() / sizeof(Key)};
  }
  return file->Fault("is not text or an npy array, and with {} is not whole int64 keys",
                     Counted(file->size(), "byte"));
}

// Whether "a.keys.npy" has an "a.npy" of its own.
bool BelongsToAnother(const std::filesystem::path& keys, const StoredArray& rows) {
  const std::string array = keys.parent_path() / keys.stem().replace_extension(".npy");
  for (const std::string& path : {array, array + ".gz"}) {
    std::error_code ignored;
    if (std::filesystem::exists(path, ignored)) {
      return !std::filesystem::equivalent(path, rows.file->path(), ignored);
    }
  }
  return false;
}

// Lines may have a header above them.
absl::StatusOr<bool> HasKeyForEach(const std::string& path, const StoredArray& rows) {
  HOTROW_ASSIGN_OR_RETURN(const SharedFile file, InputFile::Open(path));
  if (IsNpy(*file)) {
    HOTROW_ASSIGN_OR_RETURN(const StoredArray keys, ReadNpyKeys(file));
    return keys.rows == rows.rows;
  }
  KeyLines lines(file, {.text_keys = true, .encoding = std::string(kAnyBytes)}, rows);
  for (uint64_t count = 0; count <= rows.rows + 1; ++count) {
    HOTROW_ASSIGN_OR_RETURN(const std::optional<Key> key, lines.NextKey());
    if (!key) return count >= rows.rows;
  }
  return false;
}

}  // namespace

std::unique_ptr<KeySource> RowNumbers() { return std::make_unique<CountedKeys>(); }

std::unique_ptr<KeySource> KeysIn(StoredArray keys) {
  return std::make_unique<StoredKeys>(std::move(keys));
}

absl::StatusOr<std::unique_ptr<KeySource>> OpenKeyFile(const std::string& path,
                                                       const ImportOptions& options,
                                                       const StoredArray& rows) {
  HOTROW_ASSIGN_OR_RETURN(const SharedFile file, InputFile::Open(path));
  HOTROW_ASSIGN_OR_RETURN(const bool has_lines, HasLines(*file, options));
  if (has_lines) return std::make_unique<KeyLines>(file, options, rows);
  HOTROW_ASSIGN_OR_RETURN(StoredArray keys, BinaryKeysOf(file));
  if (keys.rows != rows.rows) return WrongKeyCount(*file, keys.rows, rows);
  return KeysIn(std::move(keys));
}

absl::Status CheckHasNoKeysBeside(const StoredArray& rows) {
  namespace fs = std::filesystem;
  constexpr std::string_view kExtensions[] = {".npy", ".txt", ".csv", ".tsv"};
  std::error_code error;
  const fs::path directory = fs::absolute(rows.file->path(), error).parent_path();
  for (fs::directory_iterator entry(directory, error), end; !error && entry != end;
       entry.increment(error)) {
    const fs::path path = WithoutGzipExtension(entry->path());
    if (std::ranges::count(kExtensions, path.extension().string()) == 0) continue;
    if (!NamesAKey(path.stem().string())) continue;
    if (path.stem().extension() == ".keys" && BelongsToAnother(path, rows)) continue;
    if (!HasKeyForEach(entry->path(), rows).value_or(false)) continue;
    return rows.file->Fault(
        "has no keys, but {} has one for each row: name it with --keys, or add --row-numbers",
        Quote(entry->path().string()));
  }
  return absl::OkStatus();
}

}  // namespace hotrow::transfer

absl::StatusOr<std::vector<hotrow::Key>> hotrow::ReadKeyFile(const std::string& path,
                                                             bool text_keys) {
  // Keys that are only compared with each other may be in any encoding.
  const ImportOptions options = {.text_keys = text_keys, .encoding = std::string(kAnyBytes)};
  HOTROW_ASSIGN_OR_RETURN(const SharedFile file, InputFile::Open(path));
  HOTROW_ASSIGN_OR_RETURN(const bool has_lines, transfer::HasLines(*file, options));
  std::vector<Key> keys;
  if (!has_lines) {
    HOTROW_ASSIGN_OR_RETURN(const transfer::StoredArray stored, transfer::BinaryKeysOf(file));
    keys.resize(stored.rows);
    HOTROW_RETURN_IF_ERROR(transfer::KeysIn(stored)->Next(keys));
    return keys;
  }
  for (transfer::KeyLines lines(file, options, {.rows = UINT64_MAX});;) {
    HOTROW_ASSIGN_OR_RETURN(const std::optional<Key> key, lines.NextKey());
    if (!key) return keys;
    keys.push_back(*key);
  }
}
