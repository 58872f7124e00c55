#include "server/storage/notes_json.h"

#include <nlohmann/json.hpp>

#include "common/status.h"
#include "server/storage/table_json.h"

namespace hotrow::storage {
namespace {

std::string DumpNote(const nlohmann::json& json) {
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

template <typename Item, typename ToJson>
std::string JsonList(const std::vector<Item>& items, ToJson to_json) {
  std::string text = "[";
  for (const Item& item : items) text += (text.size() == 1 ? "" : ",") + to_json(item);
  return text + "]";
}

std::string StageToJson(const Stage& stage) {
  return fmt::format(R"({{"id":{},"lifetime_ms":{},"renewals":{},"tables":{}}})", stage.id,
                     stage.lifetime.count(), stage.renewals, JsonList(stage.tables, TableToJson));
}

std::string VersionToJson(const ModelRecord::Version& version) {
  nlohmann::json tables = nlohmann::json::object();
  for (const auto& [name, table] : version.tables) {
    tables[name] = nlohmann::json::array({table.name, table.generation});
  }
  return fmt::format(R"({{"number":{},"published_ms":{},"tables":{},"metadata":{}}})",
                     version.number, version.published_ms, DumpNote(tables),
                     DumpNote(version.metadata));
}

std::string ModelToJson(const ModelRecord& model) {
  return fmt::format(
      R"({{"name":{},"revision":{},"ticket":{},"live":{},"last_number":{},"versions":{}}})",
      DumpNote(model.name), model.revision, model.ticket, model.live, model.last_number,
      JsonList(model.versions, VersionToJson));
}

std::string JobToJson(const UnfinishedJob& job) {
  return fmt::format(R"({{"token":{},"job":{},"generations":{}{}}})", job.token, DumpNote(job.job),
                     DumpNote(job.generations), job.suspended ? R"(,"suspended":true)" : "");
}

ModelRecord ModelFromJson(const nlohmann::json& json) {
  ModelRecord model = {json.at("name"), json.at("revision"), json.at("ticket"), json.at("live"),
                       json.at("last_number")};
  for (const nlohmann::json& entry : json.at("versions")) {
    ModelRecord::Version version = {entry.at("number"), entry.at("published_ms")};
    for (const auto& table : entry.at("tables").items()) {
      version.tables[table.key()] = {table.value().at(0), table.value().at(1)};
    }
    entry.at("metadata").get_to(version.metadata);
    model.versions.push_back(std::move(version));
  }
  return model;
}

}  // namespace

std::string NotesToJson(const CatalogNotes& notes) {
  const std::string holds =
      notes.expiry_holds.empty() ? "" : R"(,"expiry_holds":)" + DumpNote(notes.expiry_holds);
  return fmt::format(R"({{"stages":{},"models":{},"jobs":{}{}}})",
                     JsonList(notes.stages, StageToJson), JsonList(notes.models, ModelToJson),
                     JsonList(notes.jobs, JobToJson), holds);
}

absl::StatusOr<CatalogNotes> NotesFromJson(const nlohmann::json& json) {
  CatalogNotes notes;
  for (const nlohmann::json& entry : json.at("stages")) {
    Stage stage = {entry.at("id"),
                   std::chrono::milliseconds(entry.at("lifetime_ms").get<uint32_t>()),
                   entry.at("renewals")};
    for (const nlohmann::json& table : entry.at("tables")) {
      HOTROW_ASSIGN_OR_RETURN(stage.tables.emplace_back(), TableFromJson(table));
    }
    notes.stages.push_back(std::move(stage));
  }
  for (const nlohmann::json& entry : json.at("models")) {
    notes.models.push_back(ModelFromJson(entry));
  }
  for (const nlohmann::json& entry : json.at("jobs")) {
    notes.jobs.push_back({entry.at("token"), entry.at("job")});
    entry.at("generations").get_to(notes.jobs.back().generations);
    notes.jobs.back().suspended = entry.value("suspended", false);
  }
  if (json.contains("expiry_holds")) json.at("expiry_holds").get_to(notes.expiry_holds);
  return notes;
}

bool IsUtf8(const std::string& text) {
  const nlohmann::json json = text;
  return DumpNote(json) == json.dump(-1, ' ', false, nlohmann::json::error_handler_t::ignore);
}

std::vector<const TableInfo*> WithStaged(std::span<const TableInfo> tables,
                                         const CatalogNotes& notes) {
  std::vector<const TableInfo*> all;
  for (const TableInfo& table : tables) all.push_back(&table);
  for (const Stage& stage : notes.stages) {
    for (const TableInfo& table : stage.tables) all.push_back(&table);
  }
  return all;
}

}  // namespace hotrow::storage
