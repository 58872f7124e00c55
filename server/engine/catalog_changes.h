#ifndef HOTROW_SERVER_ENGINE_CATALOG_CHANGES_H_
#define HOTROW_SERVER_ENGINE_CATALOG_CHANGES_H_

#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/catalog.h"

// The rules of common/catalog.h, be it for a lone node's catalog or a cluster's.

namespace hotrow::engine {

// A copy of a catalog, which an edit that fails may leave half changed.
struct CatalogDraft {
  std::vector<TableInfo>& tables;  // Sorted by name.
  CatalogNotes& notes;
  uint64_t& next_generation;
};

// Returns whether it has changed anything.
using CatalogEdit = absl::FunctionRef<absl::StatusOr<bool>(const CatalogDraft&)>;

// These are such edits. The first three set `result` to the tables that their call returns.
absl::StatusOr<bool> DeclareTable(std::string_view name, const TableSpec& spec,
                                  const CatalogDraft& catalog, TableInfo& result);
absl::StatusOr<bool> AlterTableIn(const TableInfo& table, const TableChange& change,
                                  const CatalogDraft& catalog, TableInfo& result);
absl::StatusOr<bool> ApplyChange(const CatalogChange& change, const CatalogDraft& catalog,
                                 std::vector<TableInfo>& result);
absl::StatusOr<bool> RemoveTable(uint64_t generation, const CatalogDraft& catalog);
// Unless the stage has been renewed more often than that.
bool RemoveIdleStage(uint64_t id, uint64_t renewals, const CatalogDraft& catalog);

bool IsInModel(uint64_t generation, const CatalogNotes& notes);

// With an empty name, all.
std::vector<ModelRecord> ModelsNamed(std::string_view name, const CatalogNotes& notes);

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_CATALOG_CHANGES_H_
