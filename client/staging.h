#ifndef HOTROW_CLIENT_STAGING_H_
#define HOTROW_CLIENT_STAGING_H_

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "client/session.h"
#include "common/catalog.h"
#include "common/stop_signal.h"

namespace hotrow::internal {

struct StagingOptions {
  bool replace = true;  // If not, a name that is taken gives AlreadyExists.
  // Whether to replace tables that a model uses, or that a job has leased. The job then fails.
  bool force = false;
  std::string job;                 // One whose leases are broken even without `force`, or empty.
  std::optional<Seconds> timeout;  // For each call to the store. Unset: the store's.
  Seconds lifetime{60.0};          // For which the store keeps the tables after this process dies.
  bool adds_models = false;        // Whether the commit will.
};

// New generations of some tables, which nobody else sees until all take their names at once. They
// are read and written like any others, through tables(). A thread tells the store that they are
// still wanted. Commit is for one thread at a time, and the rest is thread-safe.
class Staging {
 public:
  // The generations of `tables` do not count. It refuses at once what Commit would refuse now.
  // The session must outlive the result.
  static absl::StatusOr<std::unique_ptr<Staging>> Begin(Session& session,
                                                        std::vector<TableInfo> tables,
                                                        const StagingOptions& options = {});

  ~Staging();  // Without a Commit, it discards the tables.

  // In the order in which they were given.
  std::span<const TableInfo> tables() const { return tables_; }

  // `status`, of a call on one of the tables, with the reason if they are gone.
  absl::Status Explain(const absl::Status& status) const;

  // Makes the rows durable and switches the names, and returns the tables as they now are. After an
  // error nothing has changed, unless the message says that it may have.
  absl::StatusOr<std::vector<TableInfo>> Commit(RestoredNotes restored = {});

 private:
  // What a commit would put an end to.
  struct Displaced {
    std::vector<TableInfo> tables;
    std::vector<uint64_t> leases;
  };

  Staging(Session& session, std::vector<TableInfo> tables, StagingOptions options);

  absl::StatusOr<Displaced> FindDisplaced() const;
  absl::StatusOr<std::vector<TableInfo>> Change(const CatalogChange& change,
                                                std::optional<Seconds> timeout) const;
  void KeepRenewing();

  Session& session_;
  const StagingOptions options_;
  const uint64_t id_;
  std::vector<TableInfo> tables_;
  bool may_exist_ = false;

  StopSignal stop_;
  std::thread thread_;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_STAGING_H_
