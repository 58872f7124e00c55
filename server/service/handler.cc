#include "server/service/handler.h"

#include <algorithm>

#include "common/give_way.h"
#include "common/version.h"
#include "server/service/service_status.h"
#include "thrift/catalog_conversions.h"
#include "thrift/cluster_conversions.h"
#include "thrift/training_conversions.h"
#include "thrift/unfilled_string.h"

namespace hotrow::service {

void Handler::BeginCall(Deadline::Clock::time_point arrived,
                        std::optional<WorkQueue::Ticket> ticket) {
  arrived_ = arrived;
  if (ticket) ticket_.emplace(*std::move(ticket));
}

absl::StatusCode Handler::EndCall() {
  pass_.reset();
  ticket_.reset();
  return std::exchange(failure_, absl::StatusCode::kOk);
}

Deadline Handler::Admit(const wire::Call& call) const {
  if (call.protocol != wire::kProtocolVersion) {
    Raise(Error(absl::StatusCode::kFailedPrecondition,
                "the client speaks protocol version {}, but this server, hotrow {}, speaks {}: "
                "upgrade the older of the two",
                call.protocol, kVersion, wire::kProtocolVersion));
  }
  if (call.timeout_ms <= 0) Raise(Invalid("a call's timeout_ms must be above 0"));
  return Deadline::After(arrived_ + std::chrono::milliseconds(call.timeout_ms) -
                         Deadline::Clock::now());
}

void Handler::signIn(const wire::Call& call, const std::string& token) {
  Admit(call);
  const absl::Status status = access_.SignIn(token);
  if (token.empty() && !status.ok()) throw wire::ToWire(status);  // An answer, and no failure.
  Raise(status);
}

void Handler::hello(wire::Welcome& reply, const wire::Call& call) {
  Admit(call);
  reply.version = kVersion;
  reply.client = wire::ToWire(engine_.IssueClientId());
  reply.client_lifetime_ms = engine::kClientLifetime.count();
  reply.clustered = cluster_ != nullptr;
}

void Handler::createTable(wire::Table& reply, const wire::Call& call, const std::string& name,
                          const wire::Settings& spec) {
  const Deadline deadline = Admit(call);
  reply = wire::ToWire(
      ValueOrRaise(engine_.CreateTable(name, ValueOrRaise(wire::SpecFromWire(spec)), deadline)));
}

void Handler::getTable(wire::Table& reply, const wire::Call& call, const std::string& name) {
  reply = wire::ToWire(ValueOrRaise(engine_.GetTable(name, Admit(call))));
}

void Handler::listTables(std::vector<wire::Table>& reply, const wire::Call& call) {
  const Deadline deadline = Admit(call);
  Reserve(gates_.reads, kScanBytes, deadline);
  reply = wire::ToWire(ValueOrRaise(engine_.ListTables(deadline)));
}

void Handler::alterTable(wire::Table& reply, const wire::Call& call, const wire::TableRef& table,
                         const wire::Settings& changes) {
  const Deadline deadline = Admit(call);
  const TableChange change = ValueOrRaise(wire::ChangeFromWire(changes));
  reply = wire::ToWire(ValueOrRaise(engine_.AlterTable(wire::FromWire(table), change, deadline)));
}

void Handler::dropTable(const wire::Call& call, const wire::TableRef& table) {
  Raise(engine_.DropTable(wire::FromWire(table), Admit(call)));
}

void Handler::readRows(std::vector<wire::ReadResult>& reply, const wire::Call& call,
                       const std::vector<wire::ReadPart>& parts) {
  const Deadline deadline = Admit(call);
  std::vector<TableInfo> tables(parts.size());
  std::vector<ReadPart> reads(parts.size());
  size_t bytes = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    tables[i] = ValueOrRaise(engine_.Resolve(wire::FromWire(parts[i].table)));
    reads[i] = {&tables[i], ValueOrRaise(wire::ColumnsFromWire(parts[i].columns)),
                ValueOrRaise(wire::Unpack<Key>(parts[i].keys, "keys"))};
    bytes += reads[i].keys.size() * BytesPerKey(FloatsOf(reads[i].columns, tables[i].spec));
  }
  if (bytes > kMaxRequestBytes) {
    Raise(Invalid("a request reads more than the limit of {}: split it",
                  FormatSize(kMaxRequestBytes)));
  }
  // For the reply, and rows from the SSD.
  const auto turn = TakeTurn(gates_.reads, bytes + std::min(2 * bytes, kMiB), deadline);

  reply.resize(parts.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    const size_t keys = reads[i].keys.size();
    wire::ResizeUnfilled(reply[i].rows,
                         keys * FloatsOf(reads[i].columns, tables[i].spec) * sizeof(float));
    reads[i].rows = reinterpret_cast<float*>(reply[i].rows.data());
    if (!parts[i].want_found) continue;
    reply[i].found.resize(keys);
    reads[i].found = reinterpret_cast<uint8_t*>(reply[i].found.data());
  }
  Raise(engine_.Read(reads, deadline));
}

void Handler::writeRows(const wire::Call& call, const wire::RequestId& id,
                        const std::vector<wire::WritePart>& parts) {
  const Deadline deadline = Admit(call);
  std::vector<TableInfo> tables(parts.size());
  std::vector<WritePart> writes(parts.size());
  size_t bytes = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    tables[i] = wire::FromWire(parts[i].table);
    writes[i] = {&tables[i], ValueOrRaise(wire::OpFromWire(parts[i].op)),
                 ValueOrRaise(wire::Unpack<Key>(parts[i].keys, "keys")),
                 ValueOrRaise(wire::Unpack<float>(parts[i].rows, "rows"))};
    if (parts[i].__isset.lr) writes[i].lr = parts[i].lr;
    writes[i].lease = static_cast<uint64_t>(parts[i].lease);
    bytes += writes[i].keys.size() * BytesPerKey(0) + writes[i].rows.size_bytes();
  }
  const auto given_up = ValueOrRaise(wire::Unpack<RequestId>(id.given_up, "request ids"));
  if (given_up.size() > wire::kMostGivenUp) {
    Raise(Invalid("a write may name {} requests as given up, not {}", wire::kMostGivenUp,
                  given_up.size()));
  }
  const auto turn = TakeTurn(gates_.writes, bytes, deadline);  // For merging duplicates.
  GiveWay();
  Raise(engine_.WriteOnce({wire::FromWire(id), given_up}, writes, deadline));
}

void Handler::scanRows(wire::ScanPage& reply, const wire::Call& call, const wire::TableRef& table,
                       int8_t columns, int64_t first_hash) {
  const Deadline deadline = Admit(call);
  const auto turn = TakeTurn(gates_.scans, kScanBytes, deadline);
  const ScanPage page =
      ValueOrRaise(engine_.Scan(wire::FromWire(table), ValueOrRaise(wire::ColumnsFromWire(columns)),
                                static_cast<uint64_t>(first_hash), deadline));
  wire::Pack<Key>(page.keys, reply.keys);
  wire::Pack<float>(page.rows, reply.rows);
  if (page.next_hash) reply.__set_next_hash(static_cast<int64_t>(*page.next_hash));
}

int64_t Handler::countRows(const wire::Call& call, const wire::TableRef& table) {
  const Deadline deadline = Admit(call);
  const auto turn = TakeTurn(gates_.scans, kScanBytes, deadline);
  return static_cast<int64_t>(ValueOrRaise(engine_.Count(wire::FromWire(table), deadline)));
}

// It waits with a page so small that it needs no memory reserved.
void Handler::pollChanges(wire::ChangePage& reply, const wire::Call& call,
                          const std::vector<wire::TableRef>& tables, const std::string& cursors,
                          int32_t wait_ms) {
  constexpr size_t kFewKeys = 2048;
  const Deadline deadline = Admit(call);
  const auto given = ValueOrRaise(wire::Unpack<FeedCursor>(cursors, "cursors"));
  ChangePoll poll = {
      {}, {given.begin(), given.end()}, std::chrono::milliseconds(wait_ms), kFewKeys};
  for (const wire::TableRef& table : tables) poll.tables.push_back(wire::FromWire(table));
  ChangePage page = ValueOrRaise(engine_.PollChanges(poll, deadline));
  const auto is_behind = [](const FeedCursor& c) { return c.state == FeedCursor::State::kBehind; };
  const auto has_keys = [](const ChangePage::Table& table) { return !table.keys.empty(); };
  if (std::any_of(page.cursors.begin(), page.cursors.end(), is_behind)) {
    // A small page is better than a wait, unless the next entry did not fit in it.
    constexpr size_t kPageBytes = 3 * kMostKeysPerPage * sizeof(Key);
    if (std::none_of(page.tables.begin(), page.tables.end(), has_keys)) {
      Reserve(gates_.change_pages, kPageBytes, deadline);
    } else if (auto pass = gates_.change_pages.Enter(kPageBytes, Deadline::After({}))) {
      pass_.emplace(*std::move(pass));
    }
  }
  if (pass_) {
    poll.wait = {};
    poll.most_keys = kMostKeysPerPage;
    page = ValueOrRaise(engine_.PollChanges(poll, deadline));
  }
  reply.shards = static_cast<int32_t>(page.shards);
  wire::Pack<FeedCursor>(page.cursors, reply.cursors);
  for (const ChangePage::Table& table : page.tables) {
    reply.tables.emplace_back().dropped = table.dropped;
    wire::Pack<Key>(table.keys, reply.tables.back().keys);
  }
}

void Handler::changeLease(const wire::Call& call, const wire::LeaseChange& change,
                          const std::string& shards) {
  const Deadline deadline = Admit(call);
  Reserve(gates_.writes, change.tables.size() * sizeof(TableInfo), deadline);
  std::vector<TableInfo> tables;
  const LeaseChange wanted = wire::FromWire(change, tables);
  if (wanted.end == LeaseEnd::kBroken) Raise(access_.Require(Role::kAdmin, "breaking a lease"));
  Raise(engine_.ChangeLease(wanted, ValueOrRaise(wire::ShardsFromWire(shards)), deadline));
}

void Handler::extendLease(const wire::Call& call, int64_t token, const std::string& shards) {
  const Deadline deadline = Admit(call);
  Raise(engine_.ExtendLease(static_cast<uint64_t>(token),
                            ValueOrRaise(wire::ShardsFromWire(shards)), deadline));
}

void Handler::surveyLeases(wire::LeaseSurvey& reply, const wire::Call& call,
                           const std::string& shards) {
  const Deadline deadline = Admit(call);
  Reserve(gates_.reads, kScanBytes / 2, deadline);
  reply = wire::ToWire(
      ValueOrRaise(engine_.SurveyLeases(ValueOrRaise(wire::ShardsFromWire(shards)), deadline)));
}

void Handler::askMeeting(wire::MeetingAnswer& reply, const wire::Call& call,
                         const wire::MeetingQuestion& question, int32_t first_rank) {
  const Deadline deadline = Admit(call);
  const MeetingAnswer answer = ValueOrRaise(engine_.AskMeeting(wire::FromWire(question), deadline));
  reply = wire::ToWire(answer);
  if (answer.payloads == nullptr) return;
  const std::vector<std::string>& payloads = *answer.payloads;
  const size_t first = static_cast<uint32_t>(first_rank);
  size_t end = first;
  size_t bytes = 0;
  while (end < payloads.size() && bytes < kMaxMeetingPayloadBytes) bytes += payloads[end++].size();
  Reserve(gates_.reads, bytes, deadline);
  for (size_t rank = first; rank < end; ++rank)
    reply.payloads.emplace_back().bytes = payloads[rank];
}

void Handler::flushRows(const wire::Call& call) { Raise(engine_.Flush(Admit(call))); }

void Handler::getStatus(wire::StoreStatus& reply, const wire::Call& call) {
  const Deadline deadline = Admit(call);
  Reserve(gates_.reads, kScanBytes / 2, deadline);
  StoreStatus status = ValueOrRaise(engine_.GetStatus(deadline));
  AddServiceStatus(gates_.queue, access_.guard(), status);
  reply = wire::ToWire(status);
}

// It passes no gate, since clients ask while their other calls hold memory here.
void Handler::getRoutes(wire::Routes& reply, const wire::Call& call) {
  const Deadline deadline = Admit(call);
  reply = wire::ToWire(ValueOrRaise(ClusterOrRaise().GetRoutes(deadline)));
}

int64_t Handler::countShards(const wire::Call& call, const wire::TableRef& table,
                             const std::string& shards) {
  const Deadline deadline = Admit(call);
  const std::span<const uint32_t> numbers = ValueOrRaise(wire::ShardsFromWire(shards));
  if (!numbers.empty()) CheckShard(numbers.back(), deadline);
  const auto turn = TakeTurn(gates_.scans, kScanBytes, deadline);
  return static_cast<int64_t>(
      ValueOrRaise(ClusterOrRaise().CountShards(wire::FromWire(table), numbers, deadline)));
}

void Handler::rebalance(std::vector<wire::ShardMove>& reply, const wire::Call& call,
                        const wire::RebalanceStep& step) {
  const Deadline deadline = Admit(call);
  reply = wire::ToWire(ValueOrRaise(ClusterOrRaise().Rebalance(wire::FromWire(step), deadline)));
}

void Handler::setDraining(const wire::Call& call, const std::string& node, bool draining) {
  const Deadline deadline = Admit(call);
  Raise(ClusterOrRaise().SetDraining(node, draining, deadline));
}

void Handler::removeNode(const wire::Call& call, const std::string& node) {
  const Deadline deadline = Admit(call);
  Raise(ClusterOrRaise().RemoveNode(node, deadline));
}

void Handler::verifyShard(wire::VerifiedStretch& reply, const wire::Call& call, int32_t shard,
                          const std::string& resume_at) {
  const Deadline deadline = Admit(call);
  CheckShard(static_cast<uint32_t>(shard), deadline);
  const auto turn = TakeTurn(gates_.scans, kScanBytes, deadline);
  reply = wire::ToWire(
      ValueOrRaise(ClusterOrRaise().Verify(static_cast<uint32_t>(shard), resume_at, deadline)));
}

void Handler::recover(wire::Recovery& reply, const wire::Call& call, bool accept_loss,
                      bool dry_run) {
  const Deadline deadline = Admit(call);
  reply = wire::ToWire(ValueOrRaise(ClusterOrRaise().Recover(accept_loss, dry_run, deadline)));
}

ClusterBackend& Handler::ClusterOrRaise() const {
  if (cluster_ != nullptr) return *cluster_;
  // Clients ask lone servers for routes as a matter of course, so it is not counted.
  throw wire::ToWire(absl::FailedPreconditionError(
      "this is a lone server, not a node of a cluster: those are started with `hotrow serve "
      "--etcd`"));
}

void Handler::CheckShard(uint32_t shard, Deadline deadline) const {
  const size_t shards = ValueOrRaise(ClusterOrRaise().GetRoutes(deadline)).primaries.size();
  if (shard >= shards) Raise(Invalid("there is no shard {}: the cluster has {}", shard, shards));
}

void Handler::Reserve(MemoryGate& gate, size_t bytes, Deadline deadline) {
  std::optional<MemoryGate::Pass> pass = gate.Enter(bytes, deadline);
  if (!pass) Raise(gates_.queue.Drop());
  pass_.emplace(*std::move(pass));
}

WorkQueue::Ticket Handler::TakeTurn(MemoryGate& gate, size_t bytes, Deadline deadline) {
  if (!ticket_) throw wire::ToWire(absl::InternalError("the call has no place in the queue"));
  WorkQueue::Ticket ticket = *std::move(ticket_);
  Reserve(gate, bytes, deadline);
  if (!ticket.AwaitTurn(deadline)) Raise(gates_.queue.Drop());
  return ticket;
}

}  // namespace hotrow::service
