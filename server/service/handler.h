#ifndef HOTROW_SERVER_SERVICE_HANDLER_H_
#define HOTROW_SERVER_SERVICE_HANDLER_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/cluster_backend.h"
#include "server/engine/engine.h"
#include "server/service/gates.h"
#include "server/service/guard.h"
#include "thrift/conversions.h"
#include "wire/Hotrow.h"

namespace hotrow::service {

// Answers the calls of one connection from the engine. Errors leave as wire::Failure.
class Handler final : public wire::HotrowIf {
 public:
  // The arguments must outlive the handler. `cluster` is null on a lone node.
  Handler(engine::Engine& engine, ClusterBackend* cluster, Gates& gates, Access& access)
      : engine_(engine), cluster_(cluster), gates_(gates), access_(access) {}

  // Readies the next call, whose time-out counts from when it `arrived`. It must have a `ticket` if
  // its Method has a kind of work.
  void BeginCall(Deadline::Clock::time_point arrived, std::optional<WorkQueue::Ticket> ticket);
  // Gives back the memory that was reserved for the call whose reply has now been sent, and
  // returns how it ended.
  absl::StatusCode EndCall();

  void signIn(const wire::Call& call, const std::string& token) override;
  void hello(wire::Welcome& reply, const wire::Call& call) override;
  void createTable(wire::Table& reply, const wire::Call& call, const std::string& name,
                   const wire::Settings& spec) override;
  void getTable(wire::Table& reply, const wire::Call& call, const std::string& name) override;
  void listTables(std::vector<wire::Table>& reply, const wire::Call& call) override;
  void alterTable(wire::Table& reply, const wire::Call& call, const wire::TableRef& table,
                  const wire::Settings& changes) override;
  void dropTable(const wire::Call& call, const wire::TableRef& table) override;
  void readRows(std::vector<wire::ReadResult>& reply, const wire::Call& call,
                const std::vector<wire::ReadPart>& parts) override;
  void writeRows(const wire::Call& call, const wire::RequestId& id,
                 const std::vector<wire::WritePart>& parts) override;
  void scanRows(wire::ScanPage& reply, const wire::Call& call, const wire::TableRef& table,
                int8_t columns, int64_t first_hash) override;
  int64_t countRows(const wire::Call& call, const wire::TableRef& table) override;
  void pollChanges(wire::ChangePage& reply, const wire::Call& call,
                   const std::vector<wire::TableRef>& tables, const std::string& cursors,
                   int32_t wait_ms) override;
  void changeLease(const wire::Call& call, const wire::LeaseChange& change,
                   const std::string& shards) override;
  void extendLease(const wire::Call& call, int64_t token, const std::string& shards) override;
  void surveyLeases(wire::LeaseSurvey& reply, const wire::Call& call,
                    const std::string& shards) override;
  void askMeeting(wire::MeetingAnswer& reply, const wire::Call& call,
                  const wire::MeetingQuestion& question, int32_t first_rank) override;
  void changeCatalog(std::vector<wire::Table>& reply, const wire::Call& call,
                     const wire::CatalogChange& change) override;
  void listModels(std::vector<wire::Model>& reply, const wire::Call& call, const std::string& name,
                  bool latest) override;
  void listUnfinishedJobs(std::vector<wire::UnfinishedJob>& reply, const wire::Call& call) override;
  void surveySite(wire::CheckpointSite& reply, const wire::Call& call, int64_t draft) override;
  void listCheckpoints(std::vector<wire::CheckpointName>& reply, const wire::Call& call,
                       const std::string& after) override;
  void readManifestPage(std::string& reply, const wire::Call& call, const std::string& name,
                        int32_t page) override;
  void changeCheckpoint(const wire::Call& call, const wire::CheckpointChange& change) override;
  void savePiece(wire::SavedPiece& reply, const wire::Call& call, int64_t draft,
                 const wire::TableRef& table, const wire::CheckpointPiece& piece,
                 const std::string& earlier) override;
  void loadPiece(wire::LoadedRows& reply, const wire::Call& call, const std::string& checkpoint,
                 const wire::CheckpointPiece& piece, int32_t row_floats,
                 const wire::TableRef& table) override;
  void comparePiece(wire::LoadedRows& reply, const wire::Call& call, const std::string& checkpoint,
                    const wire::CheckpointPiece& piece, const wire::TableRef& table) override;
  void flushRows(const wire::Call& call) override;
  void getStatus(wire::StoreStatus& reply, const wire::Call& call) override;

  void getRoutes(wire::Routes& reply, const wire::Call& call) override;
  int64_t countShards(const wire::Call& call, const wire::TableRef& table,
                      const std::string& shards) override;
  void rebalance(std::vector<wire::ShardMove>& reply, const wire::Call& call,
                 const wire::RebalanceStep& step) override;
  void setDraining(const wire::Call& call, const std::string& node, bool draining) override;
  void removeNode(const wire::Call& call, const std::string& node) override;
  void verifyShard(wire::VerifiedStretch& reply, const wire::Call& call, int32_t shard,
                   const std::string& resume_at) override;
  void recover(wire::Recovery& reply, const wire::Call& call, bool accept_loss,
               bool dry_run) override;

 private:
  // Roughly what a walk over RocksDB's files, or a description of every table, takes.
  static constexpr size_t kScanBytes = 4 * kMiB;

  void Raise(const absl::Status& status) const {
    if (status.ok()) return;
    failure_ = status.code();
    throw wire::ToWire(status);
  }
  template <typename T>
  T ValueOrRaise(absl::StatusOr<T> result) const {
    Raise(result.status());
    return *std::move(result);
  }

  // Every method starts here.
  Deadline Admit(const wire::Call& call) const;
  // Reserves memory until the reply is sent, and awaits a turn that lasts as long as the result.
  [[nodiscard]] WorkQueue::Ticket TakeTurn(MemoryGate& gate, size_t bytes, Deadline deadline);
  ClusterBackend& ClusterOrRaise() const;

  void CheckShard(uint32_t shard, Deadline deadline) const;
  void Reserve(MemoryGate& gate, size_t bytes, Deadline deadline);

  engine::Engine& engine_;
  ClusterBackend* const cluster_;
  Gates& gates_;
  Access& access_;
  mutable absl::StatusCode failure_ = absl::StatusCode::kOk;
  Deadline::Clock::time_point arrived_;
  std::optional<WorkQueue::Ticket> ticket_;
  std::optional<MemoryGate::Pass> pass_;
};

}  // namespace hotrow::service

#endif  // HOTROW_SERVER_SERVICE_HANDLER_H_
