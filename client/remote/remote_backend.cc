#include "client/remote/remote_backend.h"

#include <numeric>

#include "absl/strings/str_split.h"
#include "client/remote/caller.h"
#include "client/remote/change_calls.h"
#include "client/remote/credentials.h"
#include "client/remote/remote_catalog.h"
#include "client/remote/remote_checkpoints.h"
#include "client/remote/remote_cluster.h"
#include "client/remote/request_ids.h"
#include "client/remote/row_calls.h"
#include "client/remote/training_calls.h"
#include "common/key_hash.h"
#include "thrift/catalog_conversions.h"

namespace hotrow::internal {
namespace {

using Client = wire::HotrowClient;

class ThriftBackend final : public RemoteBackend {
 public:
  ThriftBackend(std::vector<Address> addresses, wire::Credentials credentials)
      : uses_tls_(credentials.tls != nullptr),
        caller_(std::move(addresses), std::move(credentials)) {}

  absl::Status Open(bool wait_for_server, Deadline deadline) {
    HOTROW_RETURN_IF_ERROR(Hello(wait_for_server, nullptr, deadline));
    // The nodes that the target names may be gone by the first call. But a cluster that has lost
    // its map must open too, for status and recovery.
    if (clustered() && !caller_.router().topology()->routed()) {
      caller_.router().Refresh(Deadline::Clock::now(), deadline).IgnoreError();
    }
    return absl::OkStatus();
  }

  absl::StatusOr<ClusterBackend*> AsCluster(Deadline deadline) override {
    if (!clustered()) HOTROW_RETURN_IF_ERROR(Hello(/*wait_for_server=*/true, nullptr, deadline));
    if (clustered()) return &cluster_;
    return Error(absl::StatusCode::kFailedPrecondition,
                 "{} is a lone server, not a node of a cluster: those are started with `hotrow "
                 "serve --etcd`",
                 caller_.router().Preferred()->address());
  }

  absl::StatusOr<TableInfo> CreateTable(std::string_view name, const TableSpec& spec,
                                        Deadline deadline) override {
    return CallForTable(
        [&](Client& client, const wire::Call& call) {
          client.send_createTable(call, std::string(name), wire::ToWire(spec));
        },
        &Client::recv_createTable, /*changes_store=*/true, deadline);
  }

  absl::StatusOr<TableInfo> GetTable(std::string_view name, Deadline deadline) override {
    return CallForTable(
        [&](Client& client, const wire::Call& call) {
          client.send_getTable(call, std::string(name));
        },
        &Client::recv_getTable, /*changes_store=*/false, deadline);
  }

  absl::StatusOr<TableInfo> AlterTable(const TableInfo& table, const TableChange& change,
                                       Deadline deadline) override {
    return CallForTable(
        [&](Client& client, const wire::Call& call) {
          client.send_alterTable(call, wire::RefTo(table), wire::ToWire(change));
        },
        &Client::recv_alterTable, /*changes_store=*/true, deadline);
  }

  absl::StatusOr<std::vector<TableInfo>> ListTables(Deadline deadline) override {
    std::vector<wire::Table> tables;
    HOTROW_RETURN_IF_ERROR(
        caller_.Call({[](Client& client, const wire::Call& call) { client.send_listTables(call); },
                      [&](Client& client) { client.recv_listTables(tables); }},
                     deadline));
    return wire::FromWire(tables);
  }

  absl::Status DropTable(const TableInfo& table, Deadline deadline) override {
    if (clustered()) HOTROW_RETURN_IF_ERROR(CheckNotLeased(caller_, table, deadline));
    return caller_.Call(
        {.send = [&](Client& client,
                     const wire::Call& call) { client.send_dropTable(call, wire::RefTo(table)); },
         .receive = [](Client& client) { client.recv_dropTable(); },
         .changes_store = true},
        deadline);
  }

  // Packs the parts into as few requests as their size allows.
  absl::Status Read(std::span<const ReadPart> parts, Deadline deadline) override {
    std::vector<ReadPart> request;
    size_t bytes = 0;
    for (ReadPart rest : parts) {
      const size_t floats = FloatsOf(rest.columns, rest.table->spec);
      for (;;) {
        const size_t room = request.size() < kMaxTables ? kRequestBytes - bytes : 0;
        const size_t count = std::min(rest.keys.size(), room / BytesPerKey(floats));
        request.push_back(rest);
        request.back().keys = rest.keys.first(count);
        bytes += count * BytesPerKey(floats);
        if (count == rest.keys.size()) break;
        rest.keys = rest.keys.subspan(count);
        rest.rows += count * floats;
        if (rest.found != nullptr) rest.found += count;
        if (rest.answered != nullptr) rest.answered += count;
        HOTROW_RETURN_IF_ERROR(ReadRows(caller_, std::exchange(request, {}), deadline));
        bytes = 0;
      }
    }
    return ReadRows(caller_, request, deadline);
  }

  absl::Status Write(std::span<const WritePart> parts, Deadline deadline) override {
    RowWrite write(caller_, parts);
    RequestIds& ids = ids_.get();
    for (;;) {
      std::vector<RequestId> given_up;
      const absl::StatusOr<std::optional<RequestId>> begun = ids.Begin(given_up, deadline);
      if (!begun.ok()) return write.WithOutcome(begun.status());
      const std::optional<RequestId>& id = *begun;
      if (!id) {
        // Clocks differ, so only the node that refused an id is sure to issue one that it takes.
        HOTROW_RETURN_IF_ERROR(
            write.WithOutcome(Hello(/*wait_for_server=*/true, write.refused_id(), deadline)));
        continue;
      }
      const absl::Status status = write.Send(*id, given_up, deadline);
      ids.Finish(*id, /*in_doubt=*/!status.ok() && write.in_doubt());
      if (!absl::IsAborted(status)) return write.WithOutcome(status);
      // The id has expired. Only what certainly was not written may go again under another.
      ids.Discard(id->client);
      if (write.in_doubt() || deadline.expired()) return write.WithOutcome(status);
    }
  }

  absl::StatusOr<ScanPage> Scan(const TableInfo& table, Columns columns, uint64_t first_hash,
                                Deadline deadline) override {
    wire::ScanPage reply;
    const auto send = [&](Client& client, const wire::Call& call) {
      client.send_scanRows(call, wire::RefTo(table), static_cast<int8_t>(columns),
                           static_cast<int64_t>(first_hash));
    };
    const auto receive = [&](Client& client) { client.recv_scanRows(reply = {}); };
    HOTROW_RETURN_IF_ERROR(caller_.CallLoneOr(send, receive, deadline, [&] {
      const auto shard_of = [&](uint32_t shards) { return ShardOfHash(first_hash, shards); };
      return caller_.CallPrimary(shard_of, send, receive, deadline);
    }));
    HOTROW_ASSIGN_OR_RETURN(const auto keys, wire::Unpack<Key>(reply.keys, "keys"));
    HOTROW_ASSIGN_OR_RETURN(const auto rows, wire::Unpack<float>(reply.rows, "rows"));
    if (rows.size() != keys.size() * FloatsOf(columns, table.spec)) {
      return absl::InternalError("malformed reply: it does not have a row for each key");
    }
    ScanPage page = {{keys.begin(), keys.end()}, {rows.begin(), rows.end()}};
    if (reply.__isset.next_hash) page.next_hash = static_cast<uint64_t>(reply.next_hash);
    if (page.next_hash && *page.next_hash <= first_hash) {
      return absl::InternalError("malformed reply: the scan does not advance");
    }
    return page;
  }

  absl::StatusOr<uint64_t> Count(const TableInfo& table, Deadline deadline) override {
    uint64_t count = 0;
    const auto send = [&](Client& client, const wire::Call& call) {
      client.send_countRows(call, wire::RefTo(table));
    };
    const auto receive = [&](Client& client) {
      count = static_cast<uint64_t>(client.recv_countRows());
    };
    HOTROW_RETURN_IF_ERROR(caller_.CallLoneOr(send, receive, deadline, [&]() -> absl::Status {
      HOTROW_ASSIGN_OR_RETURN(const Routes routes, cluster_.GetRoutes(deadline));
      std::vector<uint32_t> shards(routes.primaries.size());
      std::iota(shards.begin(), shards.end(), 0);
      HOTROW_ASSIGN_OR_RETURN(count, cluster_.CountShards(table, shards, deadline));
      return absl::OkStatus();
    }));
    return count;
  }

  absl::StatusOr<ChangePage> PollChanges(const ChangePoll& poll, Deadline deadline) override {
    return PollNode(caller_.router(), poll, deadline);
  }

  absl::StatusOr<std::vector<std::vector<uint32_t>>> ShardsByNode(Deadline deadline) override {
    constexpr auto kFreshEnough = std::chrono::milliseconds(50);
    if (!clustered()) return Backend::ShardsByNode(deadline);
    caller_.router().Refresh(Deadline::Clock::now() - kFreshEnough, deadline).IgnoreError();
    HOTROW_ASSIGN_OR_RETURN(const TopologyPtr topology, caller_.AwaitRoutes(deadline));
    return ShardsByPrimary(topology->routes);
  }

  absl::Status ChangeLease(const LeaseChange& change, std::span<const uint32_t> shards,
                           Deadline deadline) override {
    return SendLeaseChange(caller_, change, shards, deadline);
  }

  absl::Status ExtendLease(uint64_t token, std::span<const uint32_t> shards,
                           Deadline deadline) override {
    return SendRenewal(caller_, token, shards, deadline);
  }

  absl::StatusOr<LeaseSurvey> SurveyLeases(std::span<const uint32_t> shards,
                                           Deadline deadline) override {
    return FetchLeases(caller_, shards, deadline);
  }

  absl::StatusOr<MeetingAnswer> AskMeeting(const MeetingQuestion& question,
                                           Deadline deadline) override {
    return AskAtMeeting(caller_, question, deadline);
  }

  // A cluster's nodes come first, by the addresses at which they reach each other.
  std::string ServerHost() const override {
    return Address::Parse(caller_.router().topology()->pools.front()->address())
        .value_or(Address())
        .host;
  }

  bool UsesTls() const override { return uses_tls_; }

  CatalogBackend* catalog() override { return &catalog_; }
  CheckpointBackend* checkpoints() override { return &checkpoints_; }

  absl::Status Flush(Deadline deadline) override {
    const auto send = [](Client& client, const wire::Call& call) { client.send_flushRows(call); };
    const auto receive = [](Client& client) { client.recv_flushRows(); };
    return caller_.CallLoneOr(send, receive, deadline,
                              [&] { return caller_.CallHolders(send, receive, deadline); });
  }

  absl::StatusOr<StoreStatus> GetStatus(Deadline deadline) override {
    wire::StoreStatus status;
    HOTROW_RETURN_IF_ERROR(
        caller_.Call({[](Client& client, const wire::Call& call) { client.send_getStatus(call); },
                      [&](Client& client) { client.recv_getStatus(status); }},
                     deadline));
    return wire::FromWire(status);
  }

  absl::Status Close(Deadline /*deadline*/) override { return absl::OkStatus(); }

 private:
  bool clustered() { return caller_.router().clustered(); }

  absl::Status Hello(bool wait_for_server, const PoolPtr& first, Deadline deadline) {
    wire::Welcome welcome;
    const auto receive = [&](Client& client) {
      client.recv_hello(welcome);
      caller_.router().Learn(welcome.clustered);
    };
    HOTROW_RETURN_IF_ERROR(caller_.Call(
        {.send = [](Client& client, const wire::Call& call) { client.send_hello(call); },
         .receive = receive,
         .waits_for_server = wait_for_server,
         .first = first},
        deadline));
    ids_.get().Adopt(wire::FromWire(welcome.client),
                     std::chrono::milliseconds(welcome.client_lifetime_ms));
    return absl::OkStatus();
  }

  absl::StatusOr<TableInfo> CallForTable(SendRequest send, void (Client::*receive)(wire::Table&),
                                         bool changes_store, Deadline deadline) {
    wire::Table table;
    HOTROW_RETURN_IF_ERROR(caller_.Call(
        {send, [&](Client& client) { (client.*receive)(table); }, changes_store}, deadline));
    return wire::FromWire(table);
  }

  const bool uses_tls_;
  mutable Caller caller_;
  RemoteCluster cluster_{caller_};
  RemoteCatalog catalog_{caller_};
  RemoteCheckpoints checkpoints_{caller_};
  PerProcess<RequestIds> ids_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> OpenRemote(std::string_view addresses,
                                                    const StoreOptions& options,
                                                    Deadline deadline) {
  std::vector<Address> parsed;
  const std::vector<std::string> texts = absl::StrSplit(std::string(addresses), ',');
  for (const std::string& text : texts) {
    HOTROW_ASSIGN_OR_RETURN(parsed.emplace_back(), Address::Parse(text));
  }
  HOTROW_ASSIGN_OR_RETURN(wire::Credentials credentials, CredentialsFor(options));
  auto backend = std::make_unique<ThriftBackend>(std::move(parsed), std::move(credentials));
  HOTROW_RETURN_IF_ERROR(backend->Open(options.wait_for_server, deadline));
  return backend;
}

}  // namespace hotrow::internal
