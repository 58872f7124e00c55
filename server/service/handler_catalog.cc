// The Handler's calls for stages, models, unfinished jobs and checkpoints.

#include "server/service/handler.h"
#include "thrift/catalog_conversions.h"
#include "thrift/checkpoint_conversions.h"

namespace hotrow::service {

void Handler::changeCatalog(std::vector<wire::Table>& reply, const wire::Call& call,
                            const wire::CatalogChange& change) {
  const Deadline deadline = Admit(call);
  Reserve(gates_.reads, change.tables.size() * kKiB + change.staged.size() * (kKiB / 8), deadline);
  const CatalogChange wanted = ValueOrRaise(wire::FromWire(change));
  if (std::holds_alternative<SetModel>(wanted)) {
    Raise(access_.Require(Role::kAdmin, "changing a model"));
  }
  if (change.adds_models || !change.restored_models.empty()) {
    Raise(access_.Require(Role::kAdmin,
                          "restoring a checkpoint's models (name its tables to do without them)"));
  }
  if (change.despite_models) Raise(access_.Require(Role::kAdmin, "forcing a restore or an import"));
  reply = wire::ToWire(ValueOrRaise(engine_.ChangeCatalog(wanted, deadline)));
}

void Handler::listModels(std::vector<wire::Model>& reply, const wire::Call& call,
                         const std::string& name, bool latest) {
  const Deadline deadline = Admit(call);
  Reserve(gates_.reads, kMaxModelsBytes, deadline);
  for (const ModelRecord& model : ValueOrRaise(engine_.ListModels(name, latest, deadline))) {
    reply.push_back(wire::ToWire(model));
  }
}

void Handler::listUnfinishedJobs(std::vector<wire::UnfinishedJob>& reply, const wire::Call& call) {
  for (const UnfinishedJob& job : ValueOrRaise(engine_.ListUnfinishedJobs(Admit(call)))) {
    reply.push_back(wire::ToWire(job));
  }
}

void Handler::surveySite(wire::CheckpointSite& reply, const wire::Call& call, int64_t draft) {
  const Deadline deadline = Admit(call);
  reply = wire::ToWire(
      ValueOrRaise(engine_.checkpoints()->SurveySites(static_cast<uint64_t>(draft), deadline))
          .front());
}

void Handler::listCheckpoints(std::vector<wire::CheckpointName>& reply, const wire::Call& call,
                              const std::string& after) {
  const Deadline deadline = Admit(call);
  Reserve(gates_.reads, kMiB, deadline);
  for (ListedCheckpoint& listed : ValueOrRaise(
           engine_.checkpoints()->ListCheckpoints(after, access_.checkpoint_caller(), deadline))) {
    reply.emplace_back().name = std::move(listed.name);
    reply.back().is_own = listed.is_own;
  }
}

void Handler::readManifestPage(std::string& reply, const wire::Call& call, const std::string& name,
                               int32_t page) {
  const Deadline deadline = Admit(call);
  Reserve(gates_.scans, 3 * kManifestPageBytes, deadline);
  reply = ValueOrRaise(
      engine_.checkpoints()->ReadManifestPage(name, static_cast<uint32_t>(page), deadline));
}

void Handler::changeCheckpoint(const wire::Call& call, const wire::CheckpointChange& change) {
  const Deadline deadline = Admit(call);
  Reserve(gates_.scans, 3 * change.bytes.size(), deadline);
  CheckpointChange wanted = wire::FromWire(change);
  wanted.caller = access_.checkpoint_caller();
  wanted.only_own |= wanted.caller != CheckpointCaller::kAdmin;
  const absl::Status status = engine_.checkpoints()->ChangeCheckpoint(wanted, deadline);
  if (absl::IsPermissionDenied(status)) {
    Raise(access_.Require(Role::kAdmin,
                          "deleting a checkpoint that another token or store has made"));
  }
  Raise(status);
}

void Handler::savePiece(wire::SavedPiece& reply, const wire::Call& call, int64_t draft,
                        const wire::TableRef& table, const wire::CheckpointPiece& piece,
                        const std::string& earlier) {
  const Deadline deadline = Admit(call);
  const SaveStep step = {static_cast<uint64_t>(draft), wire::FromWire(table),
                         ValueOrRaise(wire::FromWire(piece)), earlier};
  const auto turn = TakeTurn(gates_.scans, kScanBytes, deadline);
  const SavedPiece saved = ValueOrRaise(engine_.checkpoints()->SavePiece(step, deadline));
  reply.piece = wire::ToWire(saved.piece);
  reply.written_bytes = static_cast<int64_t>(saved.written_bytes);
}

void Handler::loadPiece(wire::LoadedRows& reply, const wire::Call& call,
                        const std::string& checkpoint, const wire::CheckpointPiece& piece,
                        int32_t row_floats, const wire::TableRef& table) {
  const Deadline deadline = Admit(call);
  const LoadStep step = {checkpoint, ValueOrRaise(wire::FromWire(piece)),
                         static_cast<uint32_t>(row_floats), wire::FromWire(table)};
  const auto turn = TakeTurn(gates_.scans, kScanBytes, deadline);
  const LoadedRows loaded = ValueOrRaise(engine_.checkpoints()->LoadPiece(step, deadline));
  reply.rows = static_cast<int64_t>(loaded.rows);
  reply.last_hash = static_cast<int64_t>(loaded.last_hash);
}

void Handler::comparePiece(wire::LoadedRows& reply, const wire::Call& call,
                           const std::string& checkpoint, const wire::CheckpointPiece& piece,
                           const wire::TableRef& table) {
  const Deadline deadline = Admit(call);
  const LoadStep step = {checkpoint, ValueOrRaise(wire::FromWire(piece)), 0, wire::FromWire(table)};
  const auto turn = TakeTurn(gates_.scans, kScanBytes, deadline);
  const ComparedRows compared = ValueOrRaise(engine_.checkpoints()->ComparePiece(step, deadline));
  reply.rows = static_cast<int64_t>(compared.equal.rows);
  reply.last_hash = static_cast<int64_t>(compared.equal.last_hash);
  reply.differs = compared.differs;
}

}  // namespace hotrow::service
