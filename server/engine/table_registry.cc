#include "server/engine/table_registry.h"

#include "common/row_ops.h"
#include "common/status.h"
#include "hotrow/write_outcome.h"
#include "server/engine/table_changes.h"
#include "server/storage/notes_json.h"

namespace hotrow::engine {

absl::StatusOr<std::unique_ptr<TableRegistry>> TableRegistry::Open(
    storage::Directory directory, const storage::Catalog& catalog, RowCache& host_tier,
    storage::DroppedTables& dropped) {
  std::unique_ptr<TableRegistry> registry(
      new TableRegistry(std::move(directory), catalog, host_tier, dropped));
  HOTROW_ASSIGN_OR_RETURN(Tables tables, registry->OpenTables(catalog));
  registry->Publish(std::move(tables), catalog.next_generation);
  return registry;
}

absl::StatusOr<TablePtr> TableRegistry::Find(std::string_view name) const {
  const ReaderLock lock(mutex_);
  const auto found = tables_.by_name.find(name);
  if (found != tables_.by_name.end()) return found->second;
  return Error(absl::StatusCode::kNotFound, "there is no table {}", Quote(name));
}

TablePtr TableRegistry::FindGeneration(uint64_t generation) const {
  const ReaderLock lock(mutex_);
  const auto found = tables_.by_generation.find(generation);
  return found != tables_.by_generation.end() ? found->second : nullptr;
}

absl::StatusOr<TablePtr> TableRegistry::Resolve(const TableInfo& table) const {
  if (TablePtr found = FindGeneration(table.generation)) return found;
  return DroppedTableError(table.name, Find(table.name).ok());
}

std::vector<TablePtr> TableRegistry::List() const {
  const ReaderLock lock(mutex_);
  std::vector<TablePtr> tables;
  for (const auto& [name, table] : tables_.by_name) tables.push_back(table);
  return tables;
}

std::vector<TablePtr> TableRegistry::ListWithStaged() const {
  const ReaderLock lock(mutex_);
  std::vector<TablePtr> tables;
  for (const auto& [generation, table] : tables_.by_generation) tables.push_back(table);
  return tables;
}

std::shared_ptr<const CatalogNotes> TableRegistry::notes() const {
  const ReaderLock lock(mutex_);
  return tables_.notes;
}

absl::StatusOr<TableInfo> TableRegistry::Create(std::string_view name, const TableSpec& spec) {
  TableInfo table;
  HOTROW_RETURN_IF_ERROR(
      Edit([&](const CatalogDraft& catalog) { return DeclareTable(name, spec, catalog, table); }));
  return table;
}

absl::StatusOr<TableInfo> TableRegistry::Alter(const TableInfo& table, const TableChange& change) {
  TableInfo altered;
  HOTROW_RETURN_IF_ERROR(Edit(
      [&](const CatalogDraft& catalog) { return AlterTableIn(table, change, catalog, altered); }));
  return altered;
}

absl::Status TableRegistry::Edit(CatalogEdit edit) {
  const MutexLock lock(change_mutex_);
  storage::Catalog changed = catalog_;
  HOTROW_ASSIGN_OR_RETURN(const bool edited,
                          edit({changed.tables, changed.notes, changed.next_generation}));
  return edited ? Commit(std::move(changed)) : absl::OkStatus();
}

absl::Status TableRegistry::RaiseEpoch() {
  const MutexLock lock(change_mutex_);
  storage::Catalog changed = catalog_;
  ++changed.epoch;
  return Commit(std::move(changed));
}

absl::StatusOr<TableRegistry::Tables> TableRegistry::OpenTables(const storage::Catalog& catalog) {
  Tables tables = {.notes = std::make_shared<CatalogNotes>(catalog.notes)};
  for (const TableInfo* const listed : storage::WithStaged(catalog.tables, catalog.notes)) {
    const TableInfo& info = *listed;
    auto table = std::make_shared<OpenTable>(OpenTable{info});
    if (const TablePtr old = FindGeneration(info.generation)) {
      const TableSpec& was = old->info.spec;
      if (was.dtype != info.spec.dtype || FullRowFloats(was) != FullRowFloats(info.spec)) {
        return Invalid("table {} cannot change the size of its rows or their dtype",
                       Quote(info.name));
      }
      table->cached = old->cached;
    } else {
      HOTROW_ASSIGN_OR_RETURN(table->cached, host_tier_.AddTable(FullRowFloats(info.spec)));
    }
    if (tables.by_generation.size() < catalog.tables.size()) {
      tables.by_name.emplace_hint(tables.by_name.end(), info.name, table);
    }
    tables.by_generation[info.generation] = std::move(table);
  }
  return tables;
}

absl::Status TableRegistry::Commit(storage::Catalog catalog) {
  HOTROW_ASSIGN_OR_RETURN(Tables tables, OpenTables(catalog));
  if (absl::Status status = WriteCatalog(directory_, catalog); !status.ok()) {
    // The new catalog may be in place. Put back the one that calls go on using.
    if (OutcomeOf(status) == WriteOutcome::kUnknown)
      WriteCatalog(directory_, catalog_).IgnoreError();
    return status;
  }
  catalog_ = std::move(catalog);
  dropped_.Update(catalog_);
  Publish(std::move(tables), catalog_.next_generation);
  return absl::OkStatus();
}

// The old tables go after the lock is released, since letting go of one sweeps the host tier.
void TableRegistry::Publish(Tables tables, uint64_t next_generation) {
  const WriterLock lock(mutex_);
  std::swap(tables_, tables);
  next_generation_ = next_generation;
}

}  // namespace hotrow::engine
