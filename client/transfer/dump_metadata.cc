#include "client/transfer/dump_metadata.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <vector>

#include "absl/strings/ascii.h"
#include "common/counted.h"
#include "common/input/cells.h"
#include "hotrow/size.h"

namespace hotrow::transfer {
namespace {

// Nothing if there is no such file.
absl::StatusOr<std::optional<std::string>> ReadMetadataFile(const std::string& path) {
  const absl::StatusOr<SharedFile> file = InputFile::OpenBare(path);
  if (absl::IsNotFound(file.status())) return std::nullopt;
  HOTROW_RETURN_IF_ERROR(file.status());
  if ((*file)->size() > 16 * kMiB) return (*file)->Fault("is too large for a dump's metadata");
  std::string bytes((*file)->size(), 0);
  HOTROW_RETURN_IF_ERROR((*file)->ReadAt(0, bytes.size(), bytes.data()));
  return bytes;
}

// Empty if the object lacks it.
std::string TextOfField(const nlohmann::json& object, const char* name) {
  const auto field = object.find(name);
  if (field == object.end() || field->is_null()) return "";
  return field->is_string() ? field->get<std::string>() : field->type_name();
}

struct SokTable {
  std::string name;  // As in the names of its files. SOK may leave it blank.
  uint64_t dim = 0;  // 0 if SOK has not filled the entry in.
  uint64_t rows = 0;
};

// After the number of tables comes each field for all tables: the keys' type, the rows' type, the
// dim, the number of rows, the name and the optimizer's name. Numbers are big-endian.
std::optional<std::vector<SokTable>> ParseSokMetadata(std::string_view bytes) {
  constexpr size_t kNameBytes = 256;
  constexpr size_t kEntryBytes = 4 + 4 + 4 + 8 + kNameBytes + 32;
  const uint64_t count = BigEndianNumber(bytes.substr(0, 4));
  if (bytes.size() < 4 + count * kEntryBytes) return std::nullopt;
  std::vector<SokTable> tables(count);
  for (size_t i = 0; i < count; ++i) {
    const auto field = [&](size_t before, size_t width) {
      return bytes.substr(4 + count * before + i * width, width);
    };
    tables[i] = {std::string(Trimmed(field(20, kNameBytes))), BigEndianNumber(field(8, 4)),
                 BigEndianNumber(field(12, 8))};
    std::ranges::replace_if(tables[i].name, absl::ascii_ispunct, '_');
  }
  return tables;
}

}  // namespace

absl::Status DynamicEmbMetadata::Check(const StoredArray& rows) const {
  if (!dim || rows.rows == 0 || rows.columns == dim) return absl::OkStatus();
  return rows.file->Fault("has {} for each key, but {} gives dim {}: one of the files is cut short",
                          Counted(rows.columns, "value"), Quote(path), *dim);
}

absl::StatusOr<DynamicEmbMetadata> ReadDynamicEmbMetadata(const std::string& prefix,
                                                          uint32_t ranks) {
  DynamicEmbMetadata metadata = {prefix + "_opt_args.json"};
  HOTROW_ASSIGN_OR_RETURN(const std::optional<std::string> text, ReadMetadataFile(metadata.path));
  if (!text) return metadata;
  const auto json = nlohmann::json::parse(*text, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object())
    return Invalid("{} is cut short or is no JSON object", Quote(metadata.path));

  const std::string split = TextOfField(json, "dist_type");
  if (ranks > 1 && !split.empty() && split != "roundrobin" && split != "hash_roundrobin") {
    return Invalid(
        "{} has dist_type {}, but only with roundrobin and hash_roundrobin are the dumped keys the "
        "table's. With continuous they are local to each rank, and rows would overwrite each "
        "other: save the rows with the table's own keys, as npy or safetensors",
        Quote(metadata.path), Quote(split));
  }
  const std::string dtype = TextOfField(json, "embedding_dtype");
  if (dtype == "float16") {
    metadata.type = {Scalar::Kind::kFloat, 2};
  } else if (dtype == "bfloat16") {
    metadata.type = {Scalar::Kind::kBrainFloat, 2};
  } else if (!dtype.empty() && dtype != "float32") {
    return Invalid("{} has embedding_dtype {}, but it must be float32, float16 or bfloat16",
                   Quote(metadata.path), Quote(dtype));
  }
  if (const auto dim = json.find("embedding_dim"); dim != json.end() && dim->is_number_unsigned()) {
    metadata.dim = dim->get<uint64_t>();
  }
  return metadata;
}

absl::Status CheckSokMetadata(const std::string& prefix, const StoredArray& rows) {
  const std::filesystem::path table = prefix;
  const std::string path = table.parent_path() / "meta_info";
  HOTROW_ASSIGN_OR_RETURN(const std::optional<std::string> bytes, ReadMetadataFile(path));
  if (!bytes) return absl::OkStatus();
  std::optional<std::vector<SokTable>> entries = ParseSokMetadata(*bytes);
  if (!entries) return Invalid("{} is cut short or damaged", Quote(path));

  // Failing an entry of the table's name, any that has no name may be its own.
  std::string name = table.filename();
  std::ranges::replace_if(name, absl::ascii_ispunct, '_');
  if (std::ranges::count(*entries, name, &SokTable::name) == 0) name.clear();
  std::erase_if(*entries, [&](const SokTable& entry) { return entry.name != name; });
  const auto fits = [&](const SokTable& entry) {
    return entry.dim == 0 || (entry.dim == rows.columns && entry.rows == rows.rows);
  };
  if (entries->empty() || std::ranges::any_of(*entries, fits)) return absl::OkStatus();
  const SokTable& first = entries->front();
  return rows.file->Fault(
      "has {} of {}, but {} gives {}: the dump is cut short or mixed with another",
      Counted(rows.rows, "row"), Counted(rows.columns, "value"), Quote(path),
      entries->size() == 1 ? fmt::format("{} of {}", first.rows, first.dim)
                           : "no table of that shape");
}

}  // namespace hotrow::transfer
