#ifndef HOTROW_SERVER_STORAGE_NOTES_JSON_H_
#define HOTROW_SERVER_STORAGE_NOTES_JSON_H_

#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "common/catalog.h"

// A catalog's notes as JSON, for the catalog and for a cluster's map.

namespace hotrow::storage {

std::string NotesToJson(const CatalogNotes& notes);

// Throws what nlohmann::json throws.
absl::StatusOr<CatalogNotes> NotesFromJson(const nlohmann::json& json);

// Whether JSON can hold the text as it is.
bool IsUtf8(const std::string& text);

// The tables and then the staged ones: all that have rows.
std::vector<const TableInfo*> WithStaged(std::span<const TableInfo> tables,
                                         const CatalogNotes& notes);

}  // namespace hotrow::storage

#endif  // HOTROW_SERVER_STORAGE_NOTES_JSON_H_
