#ifndef HOTROW_SERVER_ENGINE_TABLE_REGISTRY_H_
#define HOTROW_SERVER_ENGINE_TABLE_REGISTRY_H_

#include <atomic>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "common/mutex.h"
#include "common/row_cache/row_cache.h"
#include "server/engine/catalog_changes.h"
#include "server/storage/catalog_file.h"
#include "server/storage/dropped_tables.h"

namespace hotrow::engine {

// A table as calls use it. It never changes, and outlives a drop for as long as a call holds it.
struct OpenTable {
  TableInfo info;
  std::shared_ptr<RowCache::Table> cached;
};
using TablePtr = std::shared_ptr<const OpenTable>;

// The store's tables. A change reaches the catalog on disk before any call sees it, and lookups
// never wait for that. Thread-safe.
class TableRegistry {
 public:
  // The references must outlive the registry.
  static absl::StatusOr<std::unique_ptr<TableRegistry>> Open(storage::Directory directory,
                                                             const storage::Catalog& catalog,
                                                             RowCache& host_tier,
                                                             storage::DroppedTables& dropped);

  absl::StatusOr<TablePtr> Find(std::string_view name) const;
  TablePtr FindGeneration(uint64_t generation) const;  // Null if there is none.
  // The table that a caller's `table` refers to, or an error that says it has been dropped.
  absl::StatusOr<TablePtr> Resolve(const TableInfo& table) const;
  std::vector<TablePtr> List() const;  // Those that have names.
  std::vector<TablePtr> ListWithStaged() const;
  std::shared_ptr<const CatalogNotes> notes() const;
  uint64_t next_generation() const { return next_generation_; }

  absl::StatusOr<TableInfo> Create(std::string_view name, const TableSpec& spec);
  absl::StatusOr<TableInfo> Alter(const TableInfo& table, const TableChange& change);
  absl::Status Edit(CatalogEdit edit);

  // Records that the store has been opened once more.
  absl::Status RaiseEpoch();

 private:
  struct Tables {
    std::map<std::string, TablePtr, std::less<>> by_name;
    absl::flat_hash_map<uint64_t, TablePtr> by_generation;  // With the staged ones.
    std::shared_ptr<const CatalogNotes> notes;
  };

  TableRegistry(storage::Directory directory, storage::Catalog catalog, RowCache& host_tier,
                storage::DroppedTables& dropped)
      : directory_(std::move(directory)),
        host_tier_(host_tier),
        dropped_(dropped),
        catalog_(std::move(catalog)) {}

  absl::StatusOr<Tables> OpenTables(const storage::Catalog& catalog);
  absl::Status Commit(storage::Catalog catalog) ABSL_EXCLUSIVE_LOCKS_REQUIRED(change_mutex_);
  void Publish(Tables tables, uint64_t next_generation);

  const storage::Directory directory_;
  RowCache& host_tier_;
  storage::DroppedTables& dropped_;

  Mutex change_mutex_;
  storage::Catalog catalog_ ABSL_GUARDED_BY(change_mutex_);

  mutable SharedMutex mutex_;
  Tables tables_ ABSL_GUARDED_BY(mutex_);
  std::atomic<uint64_t> next_generation_{0};
};

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_TABLE_REGISTRY_H_
