#include "server/storage/catalog_file.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "common/status.h"
#include "server/storage/notes_json.h"
#include "server/storage/table_json.h"

namespace hotrow::storage {
namespace {

constexpr std::string_view kCatalogName = "CATALOG";
constexpr std::string_view kFormatPrefix = "hotrow format ";

std::string FirstLineFor(std::string_view body) {
  return fmt::format("{}{} checksum {:016x}", kFormatPrefix, kFormatVersion, Checksum(body));
}

// Throws what nlohmann::json throws.
absl::StatusOr<Catalog> CatalogFromJson(const nlohmann::json& json) {
  Catalog catalog = {json.at("shards"), json.at("epoch"), json.at("next_generation")};
  if (catalog.shards < 1 || catalog.shards > kMaxShards) return Invalid("bad number of shards");
  for (const nlohmann::json& entry : json.at("tables")) {
    HOTROW_ASSIGN_OR_RETURN(catalog.tables.emplace_back(), TableFromJson(entry));
  }
  if (json.contains("notes")) {
    HOTROW_ASSIGN_OR_RETURN(catalog.notes, NotesFromJson(json.at("notes")));
  }
  for (const TableInfo* const table : WithStaged(catalog.tables, catalog.notes)) {
    if (table->generation == 0 || table->generation >= catalog.next_generation) {
      return Invalid("table {} has a bad generation", Quote(table->name));
    }
  }
  return catalog;
}

absl::StatusOr<Catalog> ParseCatalog(std::string_view text) {
  const size_t newline = std::min(text.find('\n'), text.size());
  const std::string_view body = text.substr(std::min(newline + 1, text.size()));
  if (text.substr(0, newline) != FirstLineFor(body)) return Invalid("its checksum does not match");
  try {
    return CatalogFromJson(nlohmann::json::parse(body));
  } catch (const nlohmann::json::exception& error) {
    return Invalid("{}", Quote(error.what()));
  }
}

}  // namespace

absl::StatusOr<std::optional<Catalog>> ReadCatalog(const Directory& directory) {
  HOTROW_ASSIGN_OR_RETURN(const std::vector<std::string> names, directory.List());
  if (std::find(names.begin(), names.end(), kCatalogName) == names.end()) return std::nullopt;
  HOTROW_ASSIGN_OR_RETURN(const std::string text, directory.Read(kCatalogName));

  uint64_t version = 0;
  if (text.starts_with(kFormatPrefix)) {
    const char* const end = text.data() + text.size();
    const char* const after = std::from_chars(text.data() + kFormatPrefix.size(), end, version).ptr;
    if (after == end || *after != ' ') version = 0;
  }
  if (version > kFormatVersion) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "directory {} is from a newer version of hotrow: it has format {}, and this "
                 "release reads up to {}; upgrade hotrow",
                 Quote(directory.path()), version, kFormatVersion);
  }
  absl::StatusOr<Catalog> catalog = ParseCatalog(text);
  if (catalog.ok()) return *std::move(catalog);
  return Error(absl::StatusCode::kDataLoss, "{} is corrupt: {}; restore it from a copy",
               Quote(directory.PathOf(kCatalogName)), Message(catalog.status()));
}

absl::Status WriteCatalog(const Directory& directory, const Catalog& catalog) {
  std::string body =
      fmt::format(R"({{"shards": {}, "epoch": {}, "next_generation": {}, "tables": [)",
                  catalog.shards, catalog.epoch, catalog.next_generation);
  for (const TableInfo& table : catalog.tables) {
    body += body.back() == '[' ? "\n" : ",\n";
    body += TableToJson(table);
  }
  body += "],\n\"notes\": " + NotesToJson(catalog.notes) + "}\n";
  return directory.Replace(kCatalogName, FirstLineFor(body) + "\n" + body);
}

}  // namespace hotrow::storage
