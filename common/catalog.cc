#include "common/catalog.h"

#include "common/status.h"

namespace hotrow {

absl::Status UnfinishedJobRefusal(std::string_view table, std::string_view job) {
  return Error(
      absl::StatusCode::kFailedPrecondition,
      "job {} did not end cleanly, so the rows of table {} may be of different steps: "
      "either restore a checkpoint that is exact (`hotrow checkpoint list` shows them), or "
      "go on from these rows with the trainer's option continue_unfinished",
      Quote(job), Quote(table));
}

absl::Status ValidateCatalogName(std::string_view what, std::string_view name) {
  if (ValidateTableName(name).ok()) return absl::OkStatus();
  return Invalid("{} is not a name for {}: a name has 1 to {} characters from A-Za-z0-9_.-",
                 Quote(name), what, kMaxTableNameLength);
}

}  // namespace hotrow
