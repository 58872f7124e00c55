#ifndef HOTROW_TABLE_LOADER_H_
#define HOTROW_TABLE_LOADER_H_

#include <memory>
#include <optional>
#include <span>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "hotrow/call_options.h"
#include "hotrow/key.h"
#include "hotrow/table_spec.h"

namespace hotrow {

struct LoadOptions {
  bool replace = false;  // If not, a name that is taken gives AlreadyExists.
  // Whether to replace a table that a model uses, or that a job has leased. The job then fails.
  bool force = false;
  std::optional<Seconds> timeout;  // For each call. Unset: the store's.
};

// Fills a table that nobody sees until Commit gives it its name, in one step. Without a Commit,
// also if the process is killed, the rows are discarded and a table of that name stays as it was.
//
// A cheap handle: copies share one load. Thread-safe, but it stays with the process that made it.
class TableLoader {
 public:
  const TableInfo& info() const;

  // As Table::Assign and Table::AssignWithState. Once one has failed, so does Commit.
  absl::Status Add(std::span<const Key> keys, std::span<const float> rows) const;
  absl::Status AddWithState(std::span<const Key> keys, std::span<const float> rows,
                            std::span<const float> state) const;

  // Makes the rows survive power loss, and switches the name. After an error nothing has changed,
  // unless OutcomeOf says that it may have, and Commit may be called again.
  absl::StatusOr<TableInfo> Commit() const;

  // Discards the rows now, and not only with the last handle. It does nothing after a Commit.
  void Abort() const;

 private:
  friend class Store;
  class Load;
  explicit TableLoader(std::shared_ptr<Load> load) : load_(std::move(load)) {}

  std::shared_ptr<Load> load_;
};

}  // namespace hotrow

#endif  // HOTROW_TABLE_LOADER_H_
