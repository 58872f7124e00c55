// The formats that are a directory with files of keys and files of rows: hugectr, dynamicemb, sok.

#include <filesystem>
#include <map>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "client/transfer/array_source.h"
#include "client/transfer/dump_metadata.h"
#include "client/transfer/readers.h"
#include "common/counted.h"

namespace hotrow::transfer {
namespace {

constexpr size_t kSokHeaderBytes = 296;

// What the name of a dump's file tells.
struct DumpFile {
  FileFormat format;
  std::string table;
  uint32_t rank = 0;
  uint32_t world_size = 1;
};

std::optional<DumpFile> ParseDumpName(std::string_view name) {
  if (name == kHugeCtrKeys || name == kHugeCtrRows) return DumpFile{FileFormat::kHugeCtr};
  for (const std::string_view ending : {"-key", "-weight"}) {
    if (!name.ends_with(ending)) continue;
    return DumpFile{FileFormat::kSok, std::string(name.substr(0, name.size() - ending.size()))};
  }
  for (const std::string_view middle : {"_emb_keys.rank_", "_emb_values.rank_"}) {
    const size_t at = name.rfind(middle);
    if (at == std::string_view::npos) continue;
    DumpFile file = {FileFormat::kDynamicEmb, std::string(name.substr(0, at))};
    const std::vector<std::string> numbers =
        absl::StrSplit(std::string(name.substr(at + middle.size())), ".world_size_");
    if (numbers.size() == 2 && absl::SimpleAtoi(numbers[0], &file.rank) &&
        absl::SimpleAtoi(numbers[1], &file.world_size) && file.rank < file.world_size) {
      return file;
    }
  }
  return std::nullopt;
}

struct DumpedTable {
  std::string prefix;  // The directory, a slash and the table's name.
  std::set<uint32_t> world_sizes;
};

absl::StatusOr<DumpedTable> FindDumpedTable(const std::string& path, FileFormat format,
                                            std::string wanted) {
  std::filesystem::path directory = path;
  std::error_code error;
  if (!std::filesystem::is_directory(directory, error)) {
    // One of the table's files, or just what their names start with.
    const std::string name = directory.filename();
    if (wanted.empty()) wanted = ParseDumpName(name).value_or(DumpFile{format, name}).table;
    directory = directory.has_parent_path() ? directory.parent_path() : ".";
  }
  std::map<std::string, std::set<uint32_t>> tables;
  for (std::filesystem::directory_iterator entry(directory, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::optional<DumpFile> file = ParseDumpName(entry->path().filename().string());
    if (file && file->format == format) tables[file->table].insert(file->world_size);
  }
  if (error) {
    return Error(absl::StatusCode::kNotFound, "cannot read {}: {}", Quote(directory.string()),
                 error.message());
  }
  std::vector<std::string> names;
  names.reserve(tables.size());
  for (const auto& table : tables) names.push_back(table.first);
  HOTROW_ASSIGN_OR_RETURN(
      const std::string name,
      ChooseName(directory, fmt::format("{} table", FileFormatName(format)), names, wanted));
  return DumpedTable{directory / name, tables[name]};
}

// The arrays lack their shapes, which follow from the sizes. With no keys, the rows are left with
// one column.
absl::StatusOr<KeyedArray> PairBySize(StoredArray keys, StoredArray rows) {
  const uint64_t key_bytes = keys.file->size() - keys.offset;
  const uint64_t row_bytes = rows.file->size() - rows.offset;
  if (key_bytes % keys.type.bytes != 0) {
    return keys.file->Fault("is cut short at byte {}, within a key of {} bytes", keys.file->size(),
                            keys.type.bytes);
  }
  rows.rows = keys.rows = key_bytes / keys.type.bytes;
  const uint64_t column_bytes = keys.rows * rows.type.bytes;
  if ((column_bytes == 0) != (row_bytes == 0) ||
      (row_bytes != 0 && row_bytes % column_bytes != 0)) {
    return rows.file->Fault(
        "ends at byte {}, which does not give whole rows to the {} of {}: one of the two is "
        "cut short, or they do not belong together",
        rows.file->size(), Counted(keys.rows, "key"), Quote(keys.file->path()));
  }
  if (row_bytes != 0) rows.columns = row_bytes / column_bytes;
  return KeyedArray{KeysIn(std::move(keys)), std::move(rows)};
}

absl::StatusOr<KeyedArray> OpenBarePair(const std::string& key_path, const std::string& row_path,
                                        Scalar row_type) {
  HOTROW_ASSIGN_OR_RETURN(const SharedFile keys, InputFile::OpenBare(key_path));
  HOTROW_ASSIGN_OR_RETURN(const SharedFile rows, InputFile::OpenBare(row_path));
  return PairBySize({keys, 0, kInt64}, {rows, 0, row_type});
}

absl::StatusOr<StoredArray> OpenSokFile(const std::string& path, bool of_keys) {
  using Kind = Scalar::Kind;
  constexpr Scalar kTypes[] = {{Kind::kSigned, 4},   {Kind::kSigned, 8}, {Kind::kUnsigned, 4},
                               {Kind::kUnsigned, 8}, {Kind::kFloat, 2},  {Kind::kFloat, 4},
                               {Kind::kFloat, 8}};
  HOTROW_ASSIGN_OR_RETURN(const SharedFile file, InputFile::OpenBare(path));
  if (file->size() < kSokHeaderBytes) {
    return file->Fault("is cut short at byte {}, in its header of {}", file->size(),
                       kSokHeaderBytes);
  }
  constexpr size_t kTypeAt = kSokHeaderBytes - 4;
  const uint64_t type = BigEndianNumber(file->head().substr(kTypeAt, 4));
  if (type >= std::size(kTypes) || kTypes[type].is_integer() != of_keys) {
    return file->Fault("has dtype {} at byte {}, but that of {}", type, kTypeAt,
                       of_keys ? "keys is from 0 to 3" : "weights is from 4 to 6");
  }
  return StoredArray{file, kSokHeaderBytes, kTypes[type]};
}

SourceOr OpenDump(const std::string& path, std::vector<KeyedArray> parts, std::string keys) {
  std::erase_if(parts, [](const KeyedArray& part) { return part.rows.rows == 0; });
  if (parts.empty()) return Invalid("{} has no rows", Quote(path));
  return OpenArrays(std::move(parts), std::move(keys));
}

}  // namespace

std::optional<FileFormat> DumpFormatOf(std::string_view file_name) {
  const std::optional<DumpFile> file = ParseDumpName(file_name);
  if (!file) return std::nullopt;
  return file->format;
}

SourceOr OpenHugeCtr(const std::string& path) {
  std::filesystem::path directory = path;
  if (std::error_code ignored;
      std::filesystem::is_regular_file(directory, ignored) &&
      DumpFormatOf(directory.filename().string()) == FileFormat::kHugeCtr) {
    directory = directory.parent_path();
  }
  const std::string keys = directory / kHugeCtrKeys;
  std::vector<KeyedArray> parts;
  HOTROW_ASSIGN_OR_RETURN(parts.emplace_back(),
                          OpenBarePair(keys, directory / kHugeCtrRows, kFloat32));
  return OpenDump(path, std::move(parts), Quote(keys));
}

SourceOr OpenDynamicEmb(const std::string& path, const ImportOptions& options) {
  HOTROW_ASSIGN_OR_RETURN(const DumpedTable table,
                          FindDumpedTable(path, FileFormat::kDynamicEmb, options.name));
  const uint32_t ranks = *table.world_sizes.begin();
  if (table.world_sizes.size() > 1) {
    return Invalid("the files {} are of dumps by {} and by {}: move one of the dumps away",
                   Quote(table.prefix + "_emb_*"), Counted(ranks, "rank"),
                   *table.world_sizes.rbegin());
  }
  HOTROW_ASSIGN_OR_RETURN(const DynamicEmbMetadata metadata,
                          ReadDynamicEmbMetadata(table.prefix, ranks));
  std::vector<KeyedArray> parts;
  for (uint32_t rank = 0; rank < ranks; ++rank) {
    const auto path_of = [&](std::string_view kind) {
      return fmt::format("{}_emb_{}.rank_{}.world_size_{}", table.prefix, kind, rank, ranks);
    };
    HOTROW_ASSIGN_OR_RETURN(parts.emplace_back(),
                            OpenBarePair(path_of("keys"), path_of("values"), metadata.type));
    HOTROW_RETURN_IF_ERROR(metadata.Check(parts.back().rows));
  }
  return OpenDump(path, std::move(parts), Quote(table.prefix + "_emb_keys.*"));
}

SourceOr OpenSok(const std::string& path, const ImportOptions& options) {
  HOTROW_ASSIGN_OR_RETURN(const DumpedTable table,
                          FindDumpedTable(path, FileFormat::kSok, options.name));
  HOTROW_ASSIGN_OR_RETURN(StoredArray keys, OpenSokFile(table.prefix + "-key", true));
  HOTROW_ASSIGN_OR_RETURN(StoredArray rows, OpenSokFile(table.prefix + "-weight", false));
  std::vector<KeyedArray> parts;
  HOTROW_ASSIGN_OR_RETURN(parts.emplace_back(), PairBySize(std::move(keys), std::move(rows)));
  HOTROW_RETURN_IF_ERROR(CheckSokMetadata(table.prefix, parts[0].rows));
  return OpenDump(path, std::move(parts), Quote(table.prefix + "-key"));
}

}  // namespace hotrow::transfer
