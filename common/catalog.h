#ifndef HOTROW_COMMON_CATALOG_H_
#define HOTROW_COMMON_CATALOG_H_

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "common/deadline.h"
#include "hotrow/size.h"
#include "hotrow/table_spec.h"

// What a store's catalog holds beside its tables, and the ways to change it.

namespace hotrow {

inline constexpr size_t kMaxStages = 256;
inline constexpr size_t kMaxModelsBytes = 512 * kKiB;  // Of all models' records, as JSON.

// The settings of a table that can be altered.
struct AlterableSetting {
  std::string_view name;
  double TableSpec::*value;
  std::optional<double> TableChange::*change;
};
inline constexpr std::array<AlterableSetting, 2> kAlterableSettings = {
    {{"lr", &TableSpec::lr, &TableChange::lr}, {"ttl", &TableSpec::ttl, &TableChange::ttl}}};

// Tables that are being filled. They are read and written by generation, and no name leads to them.
struct Stage {
  uint64_t id = 0;
  std::chrono::milliseconds lifetime{0};  // After its last renewal.
  uint64_t renewals = 0;
  std::vector<TableInfo> tables;
};

struct ModelRecord {
  struct Table {
    std::string name;
    uint64_t generation = 0;

    bool operator==(const Table&) const = default;
  };
  struct Version {
    uint64_t number = 0;
    uint64_t published_ms = 0;                    // Since 1970.
    std::map<std::string, Table> tables;          // By the name that the model knows them under.
    std::map<std::string, std::string> metadata;  // UTF-8.
  };

  std::string name;
  uint64_t revision = 0;     // Set by the store. It rises with each change, even across a deletion.
  uint64_t ticket = 0;       // Of the SetModel that made it.
  uint64_t live = 0;         // The number of one of the versions.
  uint64_t last_number = 0;  // The highest that a version has had.
  std::vector<Version> versions;
};

// A job that has begun to train these tables and has not ended cleanly, or not yet.
struct UnfinishedJob {
  uint64_t token = 0;  // Of its write lease.
  std::string job;
  std::vector<uint64_t> generations;
  // It was cut short, but the store has all its steps, and so the next job need not choose.
  bool suspended = false;
};

struct CatalogNotes {
  std::vector<Stage> stages;
  std::vector<ModelRecord> models;  // Sorted by name.
  std::vector<UnfinishedJob> jobs;
  // By generation: until when, in ms since 1970, no row of a table expires. A job that has restored
  // it is about to take its lease, and must find the rows that its earlier lease kept alive.
  std::map<uint64_t, uint64_t> expiry_holds;
};

// What a restore brings back beside its tables, which are given by name.
struct RestoredNotes {
  std::vector<ModelRecord> models;                     // One whose name is taken is left out.
  std::map<std::string, std::string> unfinished_jobs;  // By table.
  uint64_t expiry_held_until_ms = 0;                   // For all that have a ttl. 0: not at all.
};

// Each change is one durable write, all or nothing, and is safe to repeat.

// Gives the tables new generations in place of any that they have, and returns them.
struct BeginStage {
  uint64_t id = 0;  // A RandomTicket.
  std::chrono::milliseconds lifetime{0};
  std::vector<TableInfo> tables;
  // As it will be in the commit, so that a refusal comes before the work.
  bool despite_models = false;
  bool adds_models = false;
};

struct RenewStage {
  uint64_t id = 0;
};

// Points the names at the staged tables, and returns those. It does not look for leases.
struct CommitStage {
  uint64_t id = 0;
  std::vector<uint64_t> staged;
  // It fails with Aborted if a name belongs to a table that is not one of these generations.
  std::vector<uint64_t> replaced;
  // Whether a table that a model uses may be replaced, by one with rows of the same kind. The
  // model's versions then use that.
  bool despite_models = false;
  RestoredNotes restored;
};

struct AbortStage {
  uint64_t id = 0;
};

// Fails with Aborted unless `model.revision` is the stored one, or 0 if none is stored. A record
// without versions deletes the model. `model.ticket` must be a new RandomTicket.
struct SetModel {
  ModelRecord model;
};

// Enters the job as the one that trains its tables. With none, it strikes the job off. For a job
// that is entered already, it notes only whether that is suspended.
struct NoteJob {
  UnfinishedJob job;
  // If not, it fails with FailedPrecondition if one of the tables has another unfinished job.
  bool takes_over = false;
};

using CatalogChange =
    std::variant<BeginStage, RenewStage, CommitStage, AbortStage, SetModel, NoteJob>;

// Thread-safe. client/staging.h is the way to use stages.
class CatalogBackend {
 public:
  virtual ~CatalogBackend() = default;

  virtual absl::StatusOr<std::vector<TableInfo>> ChangeCatalog(const CatalogChange& change,
                                                               Deadline deadline) = 0;

  // The one with that name, if there is one, or with an empty name all. Without `latest` a node of
  // a cluster does not ask etcd, and is behind if it is cut off from the others.
  virtual absl::StatusOr<std::vector<ModelRecord>> ListModels(std::string_view name, bool latest,
                                                              Deadline deadline) = 0;
  virtual absl::StatusOr<std::vector<UnfinishedJob>> ListUnfinishedJobs(Deadline deadline) = 0;
};

// What the next job that wants the table is told.
absl::Status UnfinishedJobRefusal(std::string_view table, std::string_view job);

// For the names of models, and those that they know their tables under. `what` is for the message.
absl::Status ValidateCatalogName(std::string_view what, std::string_view name);

inline bool HaveLikeRows(const TableSpec& a, const TableSpec& b) {
  return a.dim == b.dim && a.dtype == b.dtype && a.optimizer == b.optimizer;
}

inline uint64_t FirstGenerationOf(const TableInfo& table) {
  return table.first_generation != 0 ? table.first_generation : table.generation;
}

// Whether a handle or a cache of the one can go on with the other.
inline bool AreOfOneLine(const TableInfo& a, const TableInfo& b) {
  return FirstGenerationOf(a) == FirstGenerationOf(b) && HaveLikeRows(a.spec, b.spec);
}

}  // namespace hotrow

#endif  // HOTROW_COMMON_CATALOG_H_
