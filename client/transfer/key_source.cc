#include "client/transfer/key_source.h"

#include <numeric>

#include "client/transfer/npy.h"
#include "client/transfer/text_cells.h"
#include "client/transfer/text_lines.h"
#include "common/counted.h"
#include "hotrow/transfer.h"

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
  KeyLines(const SharedFile& file, bool text_keys, StoredArray rows)
      : file_(file), lines_(file), text_keys_(text_keys), rows_(std::move(rows)) {}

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
          text_keys_ ? line->substr(0, line->find_last_not_of(" \t") + 1) : Trimmed(*line);
      if (cell.empty()) continue;
      const absl::StatusOr<Key> key = text_keys_ ? TextKey(cell) : ReadKeyCell(cell);
      if (key.ok()) {
        ++count_;
        return *key;
      }
      // A header can be skipped safely: were it a key, the count would not come out.
      const bool is_header = !std::exchange(has_header_, true) && count_ == 0 && rows_.rows > 1 &&
                             !StartsLikeANumber(cell);
      if (!is_header) return Annotate(key.status(), lines_.Place());
    }
  }

 private:
  const SharedFile file_;
  TextLines lines_;
  const bool text_keys_;
  const StoredArray rows_;
  uint64_t count_ = 0;
  bool has_header_ = false;
};

// The first of some bare keys may start like a byte-order mark, so it takes a line to tell.
bool IsWideText(const SharedFile& file) {
  if (WideEncodingOf(file->head()) == nullptr) return false;
  TextLines lines(file);
  absl::StatusOr<std::optional<std::string_view>> line = lines.Next();
  while (line.ok() && *line == "") line = lines.Next();
  return line.ok() && !HasControlBytes(line->value_or(""));
}

absl::StatusOr<bool> HasLines(const SharedFile& file, bool text_keys) {
  if (!IsNpy(*file)) return text_keys || !HasControlBytes(file->head()) || IsWideText(file);
  if (text_keys) return file->Fault("is an npy array, but text keys need a file of lines");
  return false;
}

absl::StatusOr<StoredArray> BinaryKeysOf(const SharedFile& file) {
  if (IsNpy(*file)) return ReadNpyKeys(file);
  if (file->size() % sizeof(Key) == 0) {
    return StoredArray{file, 0, kInt64, file->size() / sizeof(Key)};
  }
  return file->Fault("is not text or an npy array, and with {} is not whole int64 keys",
                     Counted(file->size(), "byte"));
}

}  // namespace

std::unique_ptr<KeySource> RowNumbers() { return std::make_unique<CountedKeys>(); }

std::unique_ptr<KeySource> KeysIn(StoredArray keys) {
  return std::make_unique<StoredKeys>(std::move(keys));
}

absl::StatusOr<std::unique_ptr<KeySource>> OpenKeyFile(const std::string& path, bool text_keys,
                                                       const StoredArray& rows) {
  HOTROW_ASSIGN_OR_RETURN(const SharedFile file, InputFile::Open(path));
  HOTROW_ASSIGN_OR_RETURN(const bool has_lines, HasLines(file, text_keys));
  if (has_lines) return std::make_unique<KeyLines>(file, text_keys, rows);
  HOTROW_ASSIGN_OR_RETURN(StoredArray keys, BinaryKeysOf(file));
  if (keys.rows != rows.rows) return WrongKeyCount(*file, keys.rows, rows);
  return KeysIn(std::move(keys));
}

}  // namespace hotrow::transfer

absl::StatusOr<std::vector<hotrow::Key>> hotrow::ReadKeyFile(const std::string& path,
                                                             bool text_keys) {
  HOTROW_ASSIGN_OR_RETURN(const transfer::SharedFile file, transfer::InputFile::Open(path));
  HOTROW_ASSIGN_OR_RETURN(const bool has_lines, transfer::HasLines(file, text_keys));
  std::vector<Key> keys;
  for (const std::string_view mark :
       {"\x1f\x8b\x08", "PK\x03\x04", "\x28\xb5\x2f\xfd", "\3757zXZ", "BZh9", "PAR1\x15"}) {
    if (file->head().starts_with(mark)) {
      return file->Fault("is compressed, an archive or Parquet: save the keys as lines or as npy");
    }
  }
  if (!has_lines) {
    HOTROW_ASSIGN_OR_RETURN(const transfer::StoredArray stored, transfer::BinaryKeysOf(file));
    keys.resize(stored.rows);
    HOTROW_RETURN_IF_ERROR(transfer::KeysIn(stored)->Next(keys));
    return keys;
  }
  for (transfer::KeyLines lines(file, text_keys, {.rows = UINT64_MAX});;) {
    HOTROW_ASSIGN_OR_RETURN(const std::optional<Key> key, lines.NextKey());
    if (!key) return keys;
    keys.push_back(*key);
  }
}
