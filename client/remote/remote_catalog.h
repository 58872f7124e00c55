#ifndef HOTROW_CLIENT_REMOTE_REMOTE_CATALOG_H_
#define HOTROW_CLIENT_REMOTE_REMOTE_CATALOG_H_

#include "client/remote/caller.h"
#include "common/catalog.h"

namespace hotrow::internal {

// The catalog of a server or a cluster. Thread-safe.
class RemoteCatalog final : public CatalogBackend {
 public:
  explicit RemoteCatalog(Caller& caller) : caller_(caller) {}

  absl::StatusOr<std::vector<TableInfo>> ChangeCatalog(const CatalogChange& change,
                                                       Deadline deadline) override;
  absl::StatusOr<std::vector<ModelRecord>> ListModels(std::string_view name, bool latest,
                                                      Deadline deadline) override;
  absl::StatusOr<std::vector<UnfinishedJob>> ListUnfinishedJobs(Deadline deadline) override;

 private:
  Caller& caller_;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_REMOTE_REMOTE_CATALOG_H_
