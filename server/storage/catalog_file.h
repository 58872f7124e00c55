#ifndef HOTROW_SERVER_STORAGE_CATALOG_FILE_H_
#define HOTROW_SERVER_STORAGE_CATALOG_FILE_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "common/catalog.h"
#include "hotrow/table_spec.h"
#include "server/storage/directory.h"

namespace hotrow::storage {

// The version of everything in a data directory. docs/disk-format.md describes it.
inline constexpr uint32_t kFormatVersion = 1;
inline constexpr uint32_t kMaxShards = 4096;

// What a store is, apart from its rows. It changes with one atomic write.
struct Catalog {
  uint32_t shards = 0;
  uint64_t epoch = 0;  // How often the store has been opened. 0 until it is fully created.
  uint64_t next_generation = 0;
  std::vector<TableInfo> tables;
  CatalogNotes notes;
};

// Nothing if the directory has no catalog. Fails on one from a newer release.
absl::StatusOr<std::optional<Catalog>> ReadCatalog(const Directory& directory);

absl::Status WriteCatalog(const Directory& directory, const Catalog& catalog);

}  // namespace hotrow::storage

#endif  // HOTROW_SERVER_STORAGE_CATALOG_FILE_H_
