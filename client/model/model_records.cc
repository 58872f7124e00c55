#include "client/model/model_records.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "common/status.h"
#include "common/training_backend.h"
#include "hotrow/store.h"
#include "hotrow/write_outcome.h"

namespace hotrow {
namespace internal {
namespace {

auto FindVersion(const ModelRecord& model, uint64_t number) {
  return std::ranges::find(model.versions, number, &ModelRecord::Version::number);
}

ModelInfo InfoOfModel(const ModelRecord& model) {
  ModelInfo info = {model.name, model.live};
  info.versions.reserve(model.versions.size());
  for (const ModelRecord::Version& version : model.versions) {
    info.versions.push_back(PublicFormOf(version));
  }
  return info;
}

// Fails with Aborted if the stored record has changed since it was read.
absl::StatusOr<ModelInfo> StoreModel(const Session::Call& call, ModelRecord model) {
  model.ticket = RandomTicket();
  const absl::Status status =
      call.backend().catalog()->ChangeCatalog(SetModel{model}, call.deadline()).status();
  if (status.ok()) return InfoOfModel(model);
  return OutcomeOf(status) == WriteOutcome::kUnknown ? StateOutcome(status) : status;
}

}  // namespace

absl::StatusOr<ModelRecord> FindModel(const Session::Call& call, std::string_view name,
                                      bool latest) {
  HOTROW_RETURN_IF_ERROR(ValidateCatalogName("a model", name));
  HOTROW_ASSIGN_OR_RETURN(std::vector<ModelRecord> models,
                          call.backend().catalog()->ListModels(name, latest, call.deadline()));
  if (models.empty())
    return Error(absl::StatusCode::kNotFound, "there is no model {}", Quote(name));
  if (FindVersion(models[0], models[0].live) == models[0].versions.end()) {
    return absl::InternalError("malformed reply: the model lacks its live version");
  }
  return std::move(models[0]);
}

const ModelRecord::Version& LiveVersionOf(const ModelRecord& model) {
  return *FindVersion(model, model.live);
}

ModelVersion PublicFormOf(const ModelRecord::Version& version) {
  ModelVersion result = {.number = version.number, .metadata = version.metadata};
  result.published += std::chrono::milliseconds(version.published_ms);
  for (const auto& [role, table] : version.tables) result.tables[role] = table.name;
  return result;
}

}  // namespace internal

absl::StatusOr<ModelInfo> Store::PublishModel(std::string_view name,
                                              const std::map<std::string, std::string>& tables,
                                              const PublishOptions& options) const {
  HOTROW_ASSIGN_OR_RETURN(const auto call, session_->Begin(options.timeout));
  if (options.keep == 0) return Invalid("keep is 0, but a model must keep its live version");
  ModelRecord::Version version = {.metadata = options.metadata};
  for (const auto& [role, table] : tables) {
    HOTROW_RETURN_IF_ERROR(ValidateTableName(table));
    HOTROW_ASSIGN_OR_RETURN(const TableInfo info, call.backend().GetTable(table, call.deadline()));
    version.tables[role] = {info.name, info.generation};
  }
  absl::StatusOr<ModelRecord> model = internal::FindModel(call, name, /*latest=*/true);
  if (absl::IsNotFound(model.status())) model = ModelRecord{std::string(name)};
  HOTROW_RETURN_IF_ERROR(model.status());

  // Versions that were rolled back must not be what the next rollback comes to.
  std::vector<ModelRecord::Version>& versions = model->versions;
  std::erase_if(versions, [&](const auto& kept) { return kept.number > model->live; });
  model->live = version.number = ++model->last_number;
  version.published_ms =
      std::chrono::system_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
  versions.push_back(std::move(version));
  if (versions.size() > options.keep)
    versions.erase(versions.begin(), versions.end() - options.keep);
  return internal::StoreModel(call, *std::move(model));
}

absl::StatusOr<ModelInfo> Store::RollbackModel(std::string_view name,
                                               const RollbackOptions& options) const {
  HOTROW_ASSIGN_OR_RETURN(const auto call, session_->Begin(options.timeout));
  HOTROW_ASSIGN_OR_RETURN(ModelRecord model, internal::FindModel(call, name, /*latest=*/true));
  const auto found = internal::FindVersion(model, options.to.value_or(model.live));
  if (found == model.versions.end()) {
    const auto add_number = [](std::string* text, const ModelRecord::Version& version) {
      *text += std::to_string(version.number);
    };
    return Error(absl::StatusCode::kNotFound, "model {} has no version {}: it keeps {}",
                 Quote(name), options.to.value_or(0),
                 absl::StrJoin(model.versions, ", ", add_number));
  }
  if (!options.to && found == model.versions.begin()) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "model {} keeps no version before {}, which stays live", Quote(name), model.live);
  }
  model.live = options.to ? found->number : found[-1].number;
  return internal::StoreModel(call, std::move(model));
}

absl::StatusOr<ModelInfo> Store::GetModel(std::string_view name, const CallOptions& options) const {
  HOTROW_ASSIGN_OR_RETURN(const auto call, session_->Begin(options.timeout));
  HOTROW_ASSIGN_OR_RETURN(const ModelRecord model,
                          internal::FindModel(call, name, /*latest=*/true));
  return internal::InfoOfModel(model);
}

absl::StatusOr<std::vector<ModelInfo>> Store::ListModels(const CallOptions& options) const {
  HOTROW_ASSIGN_OR_RETURN(const auto call, session_->Begin(options.timeout));
  HOTROW_ASSIGN_OR_RETURN(
      const std::vector<ModelRecord> models,
      call.backend().catalog()->ListModels("", /*latest=*/true, call.deadline()));
  std::vector<ModelInfo> infos;
  infos.reserve(models.size());
  for (const ModelRecord& model : models) infos.push_back(internal::InfoOfModel(model));
  return infos;
}

absl::Status Store::DropModel(std::string_view name, const CallOptions& options) const {
  HOTROW_ASSIGN_OR_RETURN(const auto call, session_->Begin(options.timeout));
  HOTROW_ASSIGN_OR_RETURN(ModelRecord model, internal::FindModel(call, name, /*latest=*/true));
  model.versions.clear();
  return internal::StoreModel(call, std::move(model)).status();
}

}  // namespace hotrow
