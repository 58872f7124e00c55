#include "thrift/catalog_conversions.h"

namespace hotrow::wire {
namespace {

absl::StatusOr<std::vector<uint64_t>> UnpackGenerations(const std::string& bytes) {
  HOTROW_ASSIGN_OR_RETURN(const auto generations, Unpack<uint64_t>(bytes, "generations"));
  return std::vector(generations.begin(), generations.end());
}

// A change's kind is its index in the variant.
struct ChangeWriter {
  void operator()(const BeginStage& begin) const {
    out.stage = static_cast<int64_t>(begin.id);
    out.lifetime_ms = begin.lifetime.count();
    out.tables = ToWire(begin.tables);
    out.despite_models = begin.despite_models;
    out.adds_models = begin.adds_models;
  }
  void operator()(const RenewStage& renew) const { out.stage = static_cast<int64_t>(renew.id); }
  void operator()(const CommitStage& commit) const {
    out.stage = static_cast<int64_t>(commit.id);
    Pack<uint64_t>(commit.staged, out.staged);
    if (!commit.replaced.empty()) Pack<uint64_t>(commit.replaced, out.replaced);
    out.despite_models = commit.despite_models;
    const RestoredNotes& restored = commit.restored;
    for (const ModelRecord& model : restored.models) out.restored_models.push_back(ToWire(model));
    out.unfinished_jobs = restored.unfinished_jobs;
    out.expiry_held_until_ms = static_cast<int64_t>(restored.expiry_held_until_ms);
  }
  void operator()(const AbortStage& abort) const { out.stage = static_cast<int64_t>(abort.id); }
  void operator()(const SetModel& set) const { out.__set_model(ToWire(set.model)); }
  void operator()(const NoteJob& note) const {
    out.__set_job(ToWire(note.job));
    out.takes_over = note.takes_over;
  }

  CatalogChange& out;
};

}  // namespace

std::vector<Table> ToWire(std::span<const TableInfo> tables) {
  std::vector<Table> result;
  result.reserve(tables.size());
  for (const TableInfo& table : tables) result.push_back(ToWire(table));
  return result;
}

absl::StatusOr<std::vector<TableInfo>> FromWire(const std::vector<Table>& tables) {
  std::vector<TableInfo> result;
  for (const Table& table : tables) {
    HOTROW_ASSIGN_OR_RETURN(result.emplace_back(), FromWire(table));
  }
  return result;
}

Model ToWire(const ModelRecord& model) {
  Model result;
  result.name = model.name;
  result.revision = static_cast<int64_t>(model.revision);
  result.ticket = static_cast<int64_t>(model.ticket);
  result.live = static_cast<int64_t>(model.live);
  result.last_number = static_cast<int64_t>(model.last_number);
  for (const ModelRecord::Version& version : model.versions) {
    ModelVersion& out = result.versions.emplace_back();
    out.number = static_cast<int64_t>(version.number);
    out.published_ms = static_cast<int64_t>(version.published_ms);
    for (const auto& [name, table] : version.tables) {
      out.tables[name] = RefTo({table.name, table.generation});
    }
    out.metadata = version.metadata;
  }
  return result;
}

ModelRecord FromWire(const Model& model) {
  ModelRecord result = {model.name, static_cast<uint64_t>(model.revision),
                        static_cast<uint64_t>(model.ticket), static_cast<uint64_t>(model.live),
                        static_cast<uint64_t>(model.last_number)};
  for (const ModelVersion& version : model.versions) {
    result.versions.push_back({.number = static_cast<uint64_t>(version.number),
                               .published_ms = static_cast<uint64_t>(version.published_ms),
                               .metadata = version.metadata});
    for (const auto& [name, table] : version.tables) {
      result.versions.back().tables[name] = {table.name, static_cast<uint64_t>(table.generation)};
    }
  }
  return result;
}

UnfinishedJob ToWire(const hotrow::UnfinishedJob& job) {
  UnfinishedJob result;
  result.token = static_cast<int64_t>(job.token);
  result.job = job.job;
  result.suspended = job.suspended;
  if (!job.generations.empty()) Pack<uint64_t>(job.generations, result.generations);
  return result;
}

absl::StatusOr<hotrow::UnfinishedJob> FromWire(const UnfinishedJob& job) {
  HOTROW_ASSIGN_OR_RETURN(auto generations, UnpackGenerations(job.generations));
  return hotrow::UnfinishedJob{static_cast<uint64_t>(job.token), job.job, std::move(generations),
                               job.suspended};
}

CatalogChange ToWire(const hotrow::CatalogChange& change) {
  CatalogChange result;
  result.kind = static_cast<int8_t>(change.index());
  std::visit(ChangeWriter{result}, change);
  return result;
}

absl::StatusOr<hotrow::CatalogChange> FromWire(const CatalogChange& change) {
  const auto stage = static_cast<uint64_t>(change.stage);
  switch (change.kind) {
    case 0: {
      HOTROW_ASSIGN_OR_RETURN(auto tables, FromWire(change.tables));
      return BeginStage{stage, std::chrono::milliseconds(change.lifetime_ms), std::move(tables),
                        change.despite_models, change.adds_models};
    }
    case 1:
      return RenewStage{stage};
    case 2: {
      HOTROW_ASSIGN_OR_RETURN(auto staged, UnpackGenerations(change.staged));
      HOTROW_ASSIGN_OR_RETURN(auto replaced, UnpackGenerations(change.replaced));
      RestoredNotes restored = {
          {}, change.unfinished_jobs, static_cast<uint64_t>(change.expiry_held_until_ms)};
      for (const Model& model : change.restored_models) restored.models.push_back(FromWire(model));
      return CommitStage{stage, std::move(staged), std::move(replaced), change.despite_models,
                         std::move(restored)};
    }
    case 3:
      return AbortStage{stage};
    case 4:
      return SetModel{FromWire(change.model)};
    case 5: {
      HOTROW_ASSIGN_OR_RETURN(auto job, FromWire(change.job));
      return NoteJob{std::move(job), change.takes_over};
    }
    default:
      return Invalid("malformed message: there is no change of kind {}", int{change.kind});
  }
}

}  // namespace hotrow::wire
