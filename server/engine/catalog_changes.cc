#include "server/engine/catalog_changes.h"

#include <algorithm>
#include <set>

#include "common/backend.h"
#include "common/status.h"
#include "server/engine/table_changes.h"
#include "server/storage/notes_json.h"

namespace hotrow::engine {
namespace {

// Where the table of that name is, or would go.
auto PlaceOfName(std::vector<TableInfo>& tables, const std::string& name) {
  return std::ranges::lower_bound(tables, name, {}, &TableInfo::name);
}

TableInfo* FindNamed(std::vector<TableInfo>& tables, const std::string& name) {
  const auto place = PlaceOfName(tables, name);
  return place != tables.end() && place->name == name ? &*place : nullptr;
}

absl::Status CheckNoModelUses(uint64_t generation, const CatalogNotes& notes,
                              std::string_view cure) {
  for (const ModelRecord& model : notes.models) {
    for (const ModelRecord::Version& version : model.versions) {
      for (const auto& [name, table] : version.tables) {
        if (table.generation != generation) continue;
        return Error(absl::StatusCode::kFailedPrecondition,
                     "table {} belongs to version {} of model {}: {}", Quote(table.name),
                     version.number, Quote(model.name), cure);
      }
    }
  }
  return absl::OkStatus();
}

absl::Status CheckReplaceable(const TableInfo& old, const TableInfo& staged, bool despite_models,
                              const CatalogNotes& notes) {
  if (!despite_models) {
    return CheckNoModelUses(old.generation, notes,
                            "use another name for the new rows, or force the replacement");
  }
  if (HaveLikeRows(old.spec, staged.spec)) return absl::OkStatus();
  return CheckNoModelUses(old.generation, notes,
                          "its dim, dtype and optimizer must stay, so use another name");
}

void RepointModels(uint64_t from, uint64_t to, const CatalogDraft& catalog) {
  for (ModelRecord& model : catalog.notes.models) {
    for (ModelRecord::Version& version : model.versions) {
      for (auto& [name, table] : version.tables) {
        if (table.generation != from) continue;
        table.generation = to;
        model.revision = catalog.next_generation++;
      }
    }
  }
}

// New rows under the same settings must not keep the table's job from starting again.
void InheritDeclared(const TableInfo& old, TableInfo& table) {
  for (const AlterableSetting& setting : kAlterableSettings) {
    if (old.declared.*setting.change && old.spec.*setting.value == table.spec.*setting.value) {
      table.declared.*setting.change = old.declared.*setting.change;
    }
  }
}

void StrikeFromJobs(uint64_t generation, CatalogNotes& notes) {
  notes.expiry_holds.erase(generation);
  for (UnfinishedJob& job : notes.jobs) std::erase(job.generations, generation);
  std::erase_if(notes.jobs, [](const UnfinishedJob& job) { return job.generations.empty(); });
}

absl::Status StageIsGone() {
  return absl::FailedPreconditionError(
      "the store has discarded the new rows, since it was restarted or did not hear from this "
      "client for too long; the tables are as they were, so try again");
}

absl::Status ValidateNotedJob(const std::string& job) {
  return job.size() <= kMaxJobNameBytes ? absl::OkStatus() : Invalid("the job's name is too long");
}

absl::Status ValidateModelVersion(const ModelRecord::Version& version,
                                  std::vector<TableInfo>& tables) {
  if (version.tables.empty()) return Invalid("a version of a model needs at least one table");
  for (const auto& [name, table] : version.tables) {
    HOTROW_RETURN_IF_ERROR(ValidateCatalogName("a model's table", name));
    const TableInfo* const stored = FindNamed(tables, table.name);
    if (stored == nullptr || stored->generation != table.generation) {
      return DroppedTableError(table.name, stored != nullptr);
    }
  }
  for (const auto& [key, value] : version.metadata) {
    if (storage::IsUtf8(key) && storage::IsUtf8(value)) continue;
    return Invalid("the metadata under {} is not UTF-8", Quote(key));
  }
  return absl::OkStatus();
}

absl::Status ValidateModel(const ModelRecord& model, std::vector<TableInfo>& tables) {
  HOTROW_RETURN_IF_ERROR(ValidateCatalogName("a model", model.name));
  if (model.ticket == 0) return Invalid("a change to a model needs a ticket");
  std::set<uint64_t> numbers;
  for (const ModelRecord::Version& version : model.versions) {
    HOTROW_RETURN_IF_ERROR(ValidateModelVersion(version, tables));
    if (!numbers.insert(version.number).second) {
      return Invalid("model {} has version {} twice", Quote(model.name), version.number);
    }
  }
  if (numbers.empty() || numbers.contains(model.live)) return absl::OkStatus();
  return Invalid("model {} has no version {}", Quote(model.name), model.live);
}

class ChangeApplier {
 public:
  ChangeApplier(const CatalogDraft& catalog, std::vector<TableInfo>& result)
      : catalog_(catalog), stages_(catalog.notes.stages), result_(result) {}

  absl::StatusOr<bool> operator()(const BeginStage& begin) const {
    if (const auto stage = FindStage(begin.id); stage != stages_.end()) {
      result_ = stage->tables;
      return false;
    }
    if (begin.lifetime.count() <= 0 || begin.lifetime > std::chrono::hours(24)) {
      return Invalid("a stage must last from 1 ms to a day, not {} ms", begin.lifetime.count());
    }
    if (begin.tables.empty()) return Invalid("a stage needs at least one table");
    size_t staged = begin.tables.size();
    for (const Stage& stage : stages_) staged += stage.tables.size();
    if (stages_.size() >= kMaxStages || staged > kMaxTables) {
      return Error(absl::StatusCode::kResourceExhausted,
                   "a store takes {} restores and imports at once, of {} tables in all", kMaxStages,
                   kMaxTables);
    }
    std::vector<TableInfo> sorted;
    for (const TableInfo& table : begin.tables) {
      if (FindNamed(sorted, table.name) != nullptr) {
        return Invalid("table {} is named twice", Quote(table.name));
      }
      HOTROW_ASSIGN_OR_RETURN(result_.emplace_back(),
                              AddTable(table.name, table.spec, sorted, catalog_.next_generation));
      result_.back().declared = table.declared;
    }
    HOTROW_RETURN_IF_ERROR(CheckSwitch(result_, begin.despite_models));
    stages_.push_back({.id = begin.id, .lifetime = begin.lifetime, .tables = result_});
    return true;
  }

  absl::StatusOr<bool> operator()(const RenewStage& renew) const {
    const auto stage = FindStage(renew.id);
    if (stage == stages_.end()) return StageIsGone();
    ++stage->renewals;
    return true;
  }

  absl::StatusOr<bool> operator()(const CommitStage& commit) const {
    const auto stage = FindStage(commit.id);
    if (stage == stages_.end()) return FindCommitted(commit);
    HOTROW_RETURN_IF_ERROR(CheckSwitch(stage->tables, commit.despite_models));
    for (TableInfo& table : stage->tables) {
      const auto place = PlaceOfName(catalog_.tables, table.name);
      if (place == catalog_.tables.end() || place->name != table.name) {
        catalog_.tables.insert(place, table);
        continue;
      }
      if (std::ranges::count(commit.replaced, place->generation) == 0) {
        return Error(absl::StatusCode::kAborted,
                     "somebody else has just created or replaced table {}, so nothing was changed",
                     Quote(table.name));
      }
      if (HaveLikeRows(place->spec, table.spec)) table.first_generation = FirstGenerationOf(*place);
      InheritDeclared(*place, table);
      RepointModels(place->generation, table.generation, catalog_);
      StrikeFromJobs(place->generation, catalog_.notes);
      *place = table;
    }
    result_ = std::move(stage->tables);
    stages_.erase(stage);
    HOTROW_RETURN_IF_ERROR(NoteRestoredTables(commit));
    for (const ModelRecord& model : commit.restored.models)
      HOTROW_RETURN_IF_ERROR(RestoreModel(model));
    return true;
  }

  absl::StatusOr<bool> operator()(const AbortStage& abort) const {
    return RemoveIdleStage(abort.id, UINT64_MAX, catalog_);
  }

  absl::StatusOr<bool> operator()(const SetModel& set) const {
    std::vector<ModelRecord>& models = catalog_.notes.models;
    auto place = std::ranges::lower_bound(models, set.model.name, {}, &ModelRecord::name);
    const bool exists = place != models.end() && place->name == set.model.name;
    if (exists ? place->ticket == set.model.ticket : set.model.versions.empty()) return false;
    if (set.model.revision != (exists ? place->revision : 0)) {
      return Error(absl::StatusCode::kAborted, "somebody else has just changed model {}",
                   Quote(set.model.name));
    }
    HOTROW_RETURN_IF_ERROR(ValidateModel(set.model, catalog_.tables));
    if (exists) place = models.erase(place);
    if (set.model.versions.empty()) return true;
    models.insert(place, set.model)->revision = catalog_.next_generation++;
    if (storage::NotesToJson({.models = models}).size() <= kMaxModelsBytes) return true;
    return Invalid(
        "the records of a store's models may take {} in all: keep fewer versions, or less metadata",
        FormatSize(kMaxModelsBytes));
  }

  absl::StatusOr<bool> operator()(const NoteJob& note) const {
    std::vector<UnfinishedJob>& jobs = catalog_.notes.jobs;
    const auto is_own = [&](const UnfinishedJob& job) { return job.token == note.job.token; };
    if (note.job.generations.empty()) return std::erase_if(jobs, is_own) != 0;
    if (const auto own = std::ranges::find_if(jobs, is_own); own != jobs.end()) {
      return note.job.suspended && !std::exchange(own->suspended, true);
    }
    if (note.job.suspended) return false;  // Another has taken its tables.
    HOTROW_RETURN_IF_ERROR(ValidateNotedJob(note.job.job));
    const std::set<uint64_t> wanted(note.job.generations.begin(), note.job.generations.end());
    UnfinishedJob entry = {note.job.token, note.job.job};
    for (const TableInfo& table : catalog_.tables) {
      if (!wanted.contains(table.generation)) continue;
      for (const UnfinishedJob& other : jobs) {
        if (note.takes_over || other.suspended ||
            std::ranges::count(other.generations, table.generation) == 0)
          continue;
        return UnfinishedJobRefusal(table.name, other.job);
      }
      StrikeFromJobs(table.generation, catalog_.notes);
      entry.generations.push_back(table.generation);
    }
    if (entry.generations.empty()) return false;
    jobs.push_back(std::move(entry));
    return true;
  }

 private:
  std::vector<Stage>::iterator FindStage(uint64_t id) const {
    return std::ranges::find(stages_, id, &Stage::id);
  }

  absl::Status CheckSwitch(std::span<const TableInfo> staged, bool despite_models) const {
    size_t count = catalog_.tables.size();
    for (const TableInfo& table : staged) {
      if (const TableInfo* const old = FindNamed(catalog_.tables, table.name)) {
        HOTROW_RETURN_IF_ERROR(CheckReplaceable(*old, table, despite_models, catalog_.notes));
      } else if (++count > kMaxTables) {
        return TooManyTablesError(table.name);
      }
    }
    return absl::OkStatus();
  }

  absl::Status NoteRestoredTables(const CommitStage& commit) const {
    const RestoredNotes& restored = commit.restored;
    std::map<std::string, std::vector<uint64_t>> unfinished;
    for (const TableInfo& table : result_) {
      const auto job = restored.unfinished_jobs.find(table.name);
      if (job != restored.unfinished_jobs.end())
        unfinished[job->second].push_back(table.generation);
      if (restored.expiry_held_until_ms != 0 && table.spec.ttl > 0) {
        catalog_.notes.expiry_holds[table.generation] = restored.expiry_held_until_ms;
      }
    }
    uint64_t token = commit.id;  // Random, and so no lease's.
    for (const auto& [job, generations] : unfinished) {
      HOTROW_RETURN_IF_ERROR(ValidateNotedJob(job));
      catalog_.notes.jobs.push_back({token++, job, generations});
    }
    return absl::OkStatus();
  }

  absl::Status RestoreModel(ModelRecord model) const {
    if (std::ranges::count(catalog_.notes.models, model.name, &ModelRecord::name) != 0) {
      return absl::OkStatus();
    }
    for (ModelRecord::Version& version : model.versions) {
      for (auto& [role, table] : version.tables) {
        const TableInfo* const stored = FindNamed(catalog_.tables, table.name);
        if (stored != nullptr) table.generation = stored->generation;
      }
    }
    const std::string what = "cannot restore model " + Quote(model.name);
    return Annotate((*this)(SetModel{std::move(model)}).status(), what);
  }

  // For a commit that is repeated. Any one of its tables shows that it has happened.
  absl::StatusOr<bool> FindCommitted(const CommitStage& commit) const {
    const std::set<uint64_t> staged(commit.staged.begin(), commit.staged.end());
    for (const TableInfo& table : catalog_.tables) {
      if (staged.contains(table.generation)) result_.push_back(table);
    }
    if (result_.empty()) return StageIsGone();
    return false;
  }

  const CatalogDraft& catalog_;
  std::vector<Stage>& stages_;
  std::vector<TableInfo>& result_;
};

}  // namespace

// A setting that was altered may be asked for as it was before, or as it is now. From then on, that
// is what counts as before.
absl::StatusOr<bool> DeclareTable(std::string_view name, const TableSpec& spec,
                                  const CatalogDraft& catalog, TableInfo& result) {
  TableInfo* const existing = FindNamed(catalog.tables, std::string(name));
  TableSpec wanted = spec;
  bool changed = existing == nullptr;
  std::string cure;
  for (const AlterableSetting& setting : kAlterableSettings) {
    if (existing == nullptr || existing->spec.optimizer != spec.optimizer) break;
    if (setting.name == "lr" && spec.optimizer == Optimizer::kNone) continue;
    std::optional<double>& declared = existing->declared.*setting.change;
    const double current = existing->spec.*setting.value;
    if (declared == spec.*setting.value) {
      wanted.*setting.value = current;
    } else if (spec.*setting.value != current) {
      cure += fmt::format(" --{} {}", setting.name, spec.*setting.value);
    } else if (declared) {
      declared = current;
      changed = true;
    }
  }
  absl::StatusOr<TableInfo> added = AddTable(name, wanted, catalog.tables, catalog.next_generation);
  if (absl::IsAlreadyExists(added.status()) && !cure.empty()) {
    return Error(absl::StatusCode::kAlreadyExists, "{}; see `hotrow table alter {}{}`",
                 Message(added.status()), name, cure);
  }
  HOTROW_ASSIGN_OR_RETURN(result, std::move(added));
  return changed;
}

absl::StatusOr<bool> AlterTableIn(const TableInfo& table, const TableChange& change,
                                  const CatalogDraft& catalog, TableInfo& result) {
  const auto stored = std::ranges::find(catalog.tables, table.generation, &TableInfo::generation);
  for (const AlterableSetting& setting : kAlterableSettings) {
    if (stored == catalog.tables.end() || !(change.*setting.change)) continue;
    std::optional<double>& declared = stored->declared.*setting.change;
    if (!declared) declared = stored->spec.*setting.value;
  }
  HOTROW_ASSIGN_OR_RETURN(result, ChangeTable(table, change, catalog.tables));
  return true;
}

absl::StatusOr<bool> ApplyChange(const CatalogChange& change, const CatalogDraft& catalog,
                                 std::vector<TableInfo>& result) {
  result.clear();
  return std::visit(ChangeApplier(catalog, result), change);
}

absl::StatusOr<bool> RemoveTable(uint64_t generation, const CatalogDraft& catalog) {
  HOTROW_RETURN_IF_ERROR(CheckNoModelUses(generation, catalog.notes,
                                          "it can be dropped once that version is no longer kept"));
  StrikeFromJobs(generation, catalog.notes);
  return std::erase_if(catalog.tables,
                       [&](const TableInfo& table) { return table.generation == generation; }) != 0;
}

bool RemoveIdleStage(uint64_t id, uint64_t renewals, const CatalogDraft& catalog) {
  return std::erase_if(catalog.notes.stages, [&](const Stage& stage) {
           return stage.id == id && stage.renewals <= renewals;
         }) != 0;
}

bool IsInModel(uint64_t generation, const CatalogNotes& notes) {
  return !CheckNoModelUses(generation, notes, "").ok();
}

std::vector<ModelRecord> ModelsNamed(std::string_view name, const CatalogNotes& notes) {
  std::vector<ModelRecord> models;
  for (const ModelRecord& model : notes.models) {
    if (name.empty() || model.name == name) models.push_back(model);
  }
  return models;
}

}  // namespace hotrow::engine
