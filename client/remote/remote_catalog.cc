#include "client/remote/remote_catalog.h"

#include "thrift/catalog_conversions.h"

namespace hotrow::internal {

absl::StatusOr<std::vector<TableInfo>> RemoteCatalog::ChangeCatalog(const CatalogChange& change,
                                                                    Deadline deadline) {
  const wire::CatalogChange request = wire::ToWire(change);
  std::vector<wire::Table> reply;
  const auto send = [&](wire::HotrowClient& client, const wire::Call& call) {
    client.send_changeCatalog(call, request);
  };
  const auto receive = [&](wire::HotrowClient& client) { client.recv_changeCatalog(reply); };
  HOTROW_RETURN_IF_ERROR(
      caller_.Call({.send = send, .receive = receive, .changes_store = true}, deadline));
  return wire::FromWire(reply);
}

absl::StatusOr<std::vector<ModelRecord>> RemoteCatalog::ListModels(std::string_view name,
                                                                   bool latest, Deadline deadline) {
  std::vector<wire::Model> reply;
  const auto send = [&](wire::HotrowClient& client, const wire::Call& call) {
    client.send_listModels(call, std::string(name), latest);
  };
  const auto receive = [&](wire::HotrowClient& client) { client.recv_listModels(reply); };
  HOTROW_RETURN_IF_ERROR(caller_.Call({send, receive}, deadline));
  std::vector<ModelRecord> models;
  models.reserve(reply.size());
  for (const wire::Model& model : reply) models.push_back(wire::FromWire(model));
  return models;
}

absl::StatusOr<std::vector<UnfinishedJob>> RemoteCatalog::ListUnfinishedJobs(Deadline deadline) {
  std::vector<wire::UnfinishedJob> reply;
  const auto send = [](wire::HotrowClient& client, const wire::Call& call) {
    client.send_listUnfinishedJobs(call);
  };
  const auto receive = [&](wire::HotrowClient& client) { client.recv_listUnfinishedJobs(reply); };
  HOTROW_RETURN_IF_ERROR(caller_.Call({send, receive}, deadline));
  std::vector<UnfinishedJob> jobs;
  for (const wire::UnfinishedJob& job : reply) {
    HOTROW_ASSIGN_OR_RETURN(jobs.emplace_back(), wire::FromWire(job));
  }
  return jobs;
}

}  // namespace hotrow::internal
