// An input is all that a client sends on one connection, to a real engine.

#include <sys/socket.h>
#include <thrift/transport/TBufferTransports.h>

#include <array>

#include "hotrow/interrupt.h"
#include "server/service/connection.h"
#include "tests/fuzz/targets.h"
#include "tests/support/temp_dir.h"
#include "thrift/catalog_conversions.h"
#include "thrift/dial.h"

namespace hotrow::fuzz {
namespace {

class RequestTarget final : public Target {
 public:
  RequestTarget() { Reset(); }

  std::vector<std::string> Seeds() override {
    namespace transport = apache::thrift::transport;
    const auto buffer = std::make_shared<transport::TMemoryBuffer>();
    wire::HotrowClient client(std::make_shared<apache::thrift::protocol::TBinaryProtocol>(
        std::make_shared<transport::TFramedTransport>(buffer)));
    std::vector<std::string> seeds;
    const auto end = [&] {
      seeds.push_back(buffer->getBufferAsString());
      buffer->resetBuffer();
    };
    const wire::Call call = wire::CallWithin(Deadline::After(std::chrono::seconds(60)));
    SendRowCalls(client, call, end);
    SendJobCalls(client, call, end);
    SendCatalogCalls(client, call, end);
    return seeds;
  }

  bool Run(std::string_view input) override {
    if (++runs_ % 500 == 0) Reset();
    int ends[2];
    HOTROW_CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    const UniqueFd ours(ends[0]);
    send(ours.get(), input.data(), input.size(), MSG_DONTWAIT);
    shutdown(ours.get(), SHUT_WR);
    {
      const InterruptScope impatient([] { return true; });  // A call may ask to wait for days.
      const std::atomic<bool> stopping = false;
      service::ServeConnection(wire::Channel(UniqueFd(ends[1])),
                               {*engine_, nullptr, gates_, stopping});
    }
    return FirstCallSucceeded(ours.get());
  }

 private:
  using EndSeed = absl::FunctionRef<void()>;

  static bool FirstCallSucceeded(int socket) {
    constexpr size_t kType = 7;
    constexpr size_t kNameLength = 11;  // Its last byte. The name, a number and the result follow.
    std::array<uint8_t, 512> reply{};
    recv(socket, reply.data(), reply.size(), MSG_DONTWAIT);
    const uint8_t* const field = &reply[kNameLength + 1 + reply[kNameLength] + sizeof(int32_t)];
    const bool is_failure = field[0] == apache::thrift::protocol::T_STRUCT && field[2] == 1;
    return reply[kType] == apache::thrift::protocol::T_REPLY && !is_failure;
  }

  void Reset() {
    engine_.reset();
    directory_.emplace();
    engine_ = Required(engine::Engine::Open({.directory = directory_->path(),
                                             .memory_bytes = 16 * kMiB,
                                             .shards = 4,
                                             .threads = 1,
                                             .direct_io = false,
                                             .wall_clock_ms = StoppedClockMs}));
    table_ = Required(engine_->CreateTable("t", {.dim = 2, .optimizer = Optimizer::kAdam},
                                           Deadline::After(std::chrono::minutes(1))));
  }

  void SendRowCalls(wire::HotrowClient& client, const wire::Call& call, EndSeed end) const {
    wire::WritePart write;
    wire::ReadPart read;
    read.table = write.table = wire::RefTo(table_);
    wire::Pack<Key>(std::vector<Key>{1, 2}, write.keys);
    read.keys = write.keys;
    wire::RequestId id;
    id.client.issued_ms = static_cast<int64_t>(StoppedClockMs());
    for (const int8_t op : {0, 1, 2, 3}) {
      write.op = op;
      const size_t floats = size_t{2} * FloatsOf(static_cast<WriteOp>(op), table_.spec);
      wire::Pack<float>(std::vector<float>(floats), write.rows);
      read.columns = static_cast<int8_t>(op % 3);
      id.sequence = static_cast<uint8_t>(op) + 1;
      client.send_writeRows(call, id, {write});
      client.send_readRows(call, {read});
      client.send_scanRows(call, read.table, read.columns, 0);
      end();
    }
    read.keys.assign(20'000, '\1');  // Large fields take another path, and pass a gate.
    client.send_readRows(call, {read});
    end();
    client.send_hello(call);
    client.send_signIn(call, "token");
    client.send_pollChanges(call, {read.table}, std::string(24, '\0'), 0);
    end();
    client.send_countRows(call, read.table);
    client.send_countShards(call, read.table, std::string(4, '\0'));
    client.send_getStatus(call);
    client.send_flushRows(call);
    end();
  }

  void SendJobCalls(wire::HotrowClient& client, const wire::Call& call, EndSeed end) const {
    wire::LeaseChange lease;
    lease.token = 5;
    lease.terms.job = lease.terms.holder = "job";
    lease.terms.duration_ms = 1000;
    lease.tables = {wire::RefTo(table_)};
    client.send_changeLease(call, lease, "");
    client.send_extendLease(call, 5, "");
    client.send_surveyLeases(call, std::string(4, '\0'));
    lease.ending = 1;
    client.send_changeLease(call, lease, "");
    end();
    wire::MeetingQuestion question;
    question.name = "job";
    question.ticket = question.world_size = 1;
    question.__set_payload("payload");
    client.send_askMeeting(call, question, 0);
    end();
  }

  void SendCatalogCalls(wire::HotrowClient& client, const wire::Call& call, EndSeed end) const {
    const wire::TableRef table = wire::RefTo(table_);
    client.send_createTable(call, "u", wire::ToWire(TableSpec{.dim = 3, .dtype = Dtype::kInt8}));
    client.send_alterTable(call, table, {{"ttl", "5"}});
    client.send_getTable(call, "u");
    client.send_listTables(call);
    end();
    client.send_changeCatalog(
        call, wire::ToWire(BeginStage{7, std::chrono::seconds(9), {{"v", 0, {.dim = 1}}}}));
    client.send_changeCatalog(
        call, wire::ToWire(CommitStage{7, {table_.generation + 1}, {table_.generation}}));
    end();
    wire::CatalogChange change;
    change.kind = 4;
    change.__isset.model = change.__isset.job = true;
    change.model.name = change.job.job = "m";
    change.model.ticket = change.model.live = change.model.last_number = change.job.token = 1;
    change.model.versions.emplace_back().number = 1;
    change.model.versions[0].tables["role"] = table;
    client.send_changeCatalog(call, change);
    client.send_listModels(call, "m", true);
    client.send_listUnfinishedJobs(call);
    client.send_dropTable(call, table);
    end();

    wire::CheckpointChange checkpoint;
    checkpoint.draft = 3;
    checkpoint.name = checkpoint.bytes = "c";
    wire::CheckpointPiece piece;
    piece.last_hash = -1;
    for (const int8_t kind : {0, 1, 2, 3}) {
      checkpoint.kind = kind;
      client.send_changeCheckpoint(call, checkpoint);
      client.send_savePiece(call, 3, table, piece, "");
    }
    client.send_readManifestPage(call, "c", 0);
    client.send_loadPiece(call, "c", piece, 7, table);
    client.send_listCheckpoints(call, "");
    client.send_surveySite(call, 3);
    end();
  }

  std::optional<test::TempDir> directory_;
  std::unique_ptr<engine::Engine> engine_;
  service::Gates gates_{kMiB, {}};
  TableInfo table_;
  uint64_t runs_ = 0;
};

}  // namespace

std::unique_ptr<Target> MakeRequestTarget() { return std::make_unique<RequestTarget>(); }

}  // namespace hotrow::fuzz
