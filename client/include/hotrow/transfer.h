#ifndef HOTROW_TRANSFER_H_
#define HOTROW_TRANSFER_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "hotrow/call_options.h"
#include "hotrow/key.h"
#include "hotrow/table_spec.h"

namespace hotrow {

// docs/import-export.md has the layouts. Exports take kHugeCtr, kNpy, kSafetensors and kCsv.
enum class FileFormat : uint8_t {
  kHugeCtr,
  kDynamicEmb,
  kSok,
  kNpy,
  kSafetensors,
  kWord2Vec,
  kCsv,
};

// "hugectr", "dynamicemb", "sok", "npy", "safetensors", "word2vec" or "csv".
std::string_view FileFormatName(FileFormat format);
absl::StatusOr<FileFormat> ParseFileFormat(std::string_view text);

struct TransferProgress {
  bool checking = false;  // A merge reads the file once to check it, before it writes any of it.
  uint64_t rows = 0;      // So far in this pass.
  double done = 0;        // The share of this pass, from 0 to 1.
};

// Called on the caller's thread after every few MiB. Its error ends the transfer, which returns it.
using ProgressCallback = std::function<absl::Status(const TransferProgress&)>;

// What an import does with a table that has rows.
enum class ImportMode : uint8_t {
  kCreate,   // It fails with AlreadyExists.
  kMerge,    // It assigns the file's rows, and keeps the other rows and all optimizer state.
  kReplace,  // It leaves only the file's rows, in one step.
};

struct ImportOptions {
  std::optional<FileFormat> format;  // Unset: it is detected.
  ImportMode mode = ImportMode::kCreate;
  bool force = false;  // As in LoadOptions. A merge does not take it.

  // Fields of the table's spec, as SetSpecField takes them: {{"optimizer", "adagrad"}}. The others
  // are the existing table's, or the defaults, and a new table's dim is the file's. Its init is
  // that of InitOfImports. A merge cannot change any.
  std::map<std::string, std::string> settings;

  // The tensor of a safetensors file, or the table of a dynamicemb or sok dump. Empty: the only
  // one.
  std::string name;
  // For npy and safetensors: a key for each row, as a 1-D npy array, bare int64s or lines of text.
  std::string key_file;
  // Whether the keys of a csv or word2vec file, or of a key file of lines, are text keys.
  bool text_keys = false;
  // For csv: how many lines come before the rows. Unset: titles and a header are recognised.
  std::optional<uint64_t> skip_lines;

  ProgressCallback progress;
  std::optional<Seconds> timeout;  // For each request. Unset: the store's.

  // These settle what a file leaves in doubt. The error names the one that it takes.

  bool integer_keys = false;  // Whether the words of a word2vec file are numbers that are the keys.
  // For csv: the name of the keys' column, or its number from 1. Earlier columns are left out.
  std::string key_column;
  std::string key_tensor;    // For safetensors: the tensor that has the keys.
  bool row_numbers = false;  // For npy and safetensors: whether the keys are 0, 1, 2 and so on.
  // Of text without a byte-order mark, such as "windows-1252". Empty: UTF-8. With "bytes", text
  // keys are hashed as they are.
  std::string encoding;
};

// The init of a new table with these settings: zeros, unless they give an optimizer, an init, an
// init_scale or a seed.
absl::StatusOr<Init> InitOfImports(const std::map<std::string, std::string>& settings);

struct ExportOptions {
  std::optional<FileFormat> format;  // Unset: by the path's extension.
  ProgressCallback progress;
  std::optional<Seconds> timeout;  // For each request. Unset: the store's.
};

struct TransferResult {
  TableInfo table;
  FileFormat format = FileFormat::kHugeCtr;
  uint64_t rows = 0;  // One for each distinct key.
  std::string keys;   // Where the keys were or are, in words for people.
  // The file's further rows, whose keys it has more than once. Of each key the last row is kept.
  uint64_t repeats = 0;
  std::vector<Key> repeated_keys;  // Up to ten of those keys, sorted.
};

// All the keys of a file like that of ImportOptions: a 1-D npy array, bare int64s, or lines.
absl::StatusOr<std::vector<Key>> ReadKeyFile(const std::string& path, bool text_keys = false);

}  // namespace hotrow

#endif  // HOTROW_TRANSFER_H_
