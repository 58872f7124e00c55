#ifndef HOTROW_SERVER_CLUSTER_UNOPENED_DIRECTORY_H_
#define HOTROW_SERVER_CLUSTER_UNOPENED_DIRECTORY_H_

#include <optional>
#include <string>
#include <vector>

#include "server/cluster/admission.h"
#include "server/engine/engine_options.h"
#include "server/storage/directory.h"

namespace hotrow::cluster {

// A node's data directory as it was before the engine opened it, which fixes its number of shards
// for good.
class UnopenedDirectory {
 public:
  // Changes nothing. The directory need not exist.
  static absl::StatusOr<UnopenedDirectory> Inspect(const engine::EngineOptions& engine_options,
                                                   const ClusterOptions& options);

  const storage::Directory& directory() const { return directory_; }
  const Applicant& applicant() const { return applicant_; }
  bool had_store() const { return had_store_; }

  // Deletes the store that the engine has created in it since, and nothing else. A store that came
  // there in any other way is left alone. The engine must be closed.
  absl::Status RemoveNewFiles() const;

 private:
  storage::Directory directory_{nullptr, ""};
  std::optional<std::vector<std::string>> names_;  // Unset if there was no directory.
  bool had_store_ = false;
  Applicant applicant_;
};

}  // namespace hotrow::cluster

#endif  // HOTROW_SERVER_CLUSTER_UNOPENED_DIRECTORY_H_
