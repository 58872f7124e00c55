#include "client/remote/row_calls.h"

#include <algorithm>
#include <cstring>

#include "hotrow/write_outcome.h"
#include "thrift/conversions.h"
#include "thrift/framed_socket.h"
#include "thrift/unfilled_string.h"

namespace hotrow::internal {
namespace {

using Runs = std::span<const KeySplit::Run>;
using Targets = std::vector<std::span<std::byte>>;

// Without keys, any node can say whether the tables exist.
template <typename Part>
bool HasKeys(std::span<const Part> parts) {
  return std::any_of(parts.begin(), parts.end(),
                     [](const Part& part) { return !part.keys.empty(); });
}

// Packs the rows, of `width` values each, that have these indexes.
template <typename T>
void Gather(std::span<const T> values, size_t width, std::span<const uint32_t> indexes,
            std::string& bytes) {
  const size_t row_bytes = width * sizeof(T);
  wire::ResizeUnfilled(bytes, indexes.size() * row_bytes);
  if (row_bytes == 0) return;
  char* to = bytes.data();
  for (const uint32_t index : indexes) {
    memcpy(to, &values[index * width], row_bytes);
    to += row_bytes;
  }
}

void Scatter(std::span<const std::byte> rows, std::span<const uint32_t> indexes, void* to) {
  if (rows.empty()) return;
  const size_t row_bytes = rows.size() / indexes.size();
  for (size_t i = 0; i < indexes.size(); ++i) {
    memcpy(static_cast<std::byte*>(to) + indexes[i] * row_bytes, &rows[i * row_bytes], row_bytes);
  }
}

// These two leave out the keys and rows.
void DescribePart(const ReadPart& part, wire::ReadPart& request) {
  request.table = wire::RefTo(*part.table);
  request.columns = static_cast<int8_t>(part.columns);
  request.want_found = part.found != nullptr;
}

void DescribePart(const WritePart& part, wire::WritePart& request) {
  request.table = wire::RefTo(*part.table);
  request.op = static_cast<int8_t>(part.op);
  request.lr = part.lr.value_or(0);
  request.__isset.lr = part.lr.has_value();
  request.lease = static_cast<int64_t>(part.lease);
}

size_t RowBytes(const ReadPart& part) {
  return FloatsOf(part.columns, part.table->spec) * sizeof(float);
}

void SendWholeRead(std::span<const ReadPart> parts, wire::HotrowClient& client,
                   const wire::Call& call) {
  std::vector<wire::ReadPart> request(parts.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    DescribePart(parts[i], request[i]);
    wire::Pack(parts[i].keys, request[i].keys);
  }
  client.send_readRows(call, request);
}

void SendReadRuns(std::span<const ReadPart> parts, Runs runs, wire::HotrowClient& client,
                  const wire::Call& call) {
  std::vector<wire::ReadPart> request(runs.size());
  for (size_t i = 0; i < runs.size(); ++i) {
    DescribePart(parts[runs[i].part], request[i]);
    Gather(parts[runs[i].part].keys, 1, runs[i].indexes, request[i].keys);
  }
  client.send_readRows(call, request);
}

void ReceiveRowsInto(const Targets& targets, wire::HotrowClient& client) {
  std::vector<wire::ReadResult> emptied;
  static_cast<wire::DirectProtocol&>(*client.getInputProtocol()).ReadInto(targets, [&] {
    client.recv_readRows(emptied);
  });
}

void ReceiveWholeRead(std::span<const ReadPart> parts, wire::HotrowClient& client) {
  Targets targets;
  for (const ReadPart& part : parts) {
    const size_t keys = part.keys.size();
    targets.emplace_back(reinterpret_cast<std::byte*>(part.rows), keys * RowBytes(part));
    targets.emplace_back(reinterpret_cast<std::byte*>(part.found),
                         part.found != nullptr ? keys : 0);
  }
  ReceiveRowsInto(targets, client);
}

void ReceiveReadRuns(std::span<const ReadPart> parts, Runs runs, wire::HotrowClient& client) {
  // A thread reads one reply at a time, of at most kRequestBytes.
  thread_local std::vector<std::byte> reply;
  size_t most_bytes = 0;
  for (const KeySplit::Run& run : runs) {
    most_bytes += run.indexes.size() * (RowBytes(parts[run.part]) + 1);
  }
  if (reply.size() < most_bytes) reply = std::vector<std::byte>(most_bytes + most_bytes / 8);

  Targets targets;
  std::byte* free = reply.data();
  for (const KeySplit::Run& run : runs) {
    const ReadPart& part = parts[run.part];
    const size_t keys = run.indexes.size();
    for (const size_t bytes : {keys * RowBytes(part), part.found != nullptr ? keys : 0}) {
      targets.emplace_back(free, bytes);
      free += bytes;
    }
  }
  ReceiveRowsInto(targets, client);
  for (size_t i = 0; i < runs.size(); ++i) {
    Scatter(targets[2 * i], runs[i].indexes, parts[runs[i].part].rows);
    Scatter(targets[2 * i + 1], runs[i].indexes, parts[runs[i].part].found);
    if (uint8_t* const answered = parts[runs[i].part].answered) {
      for (const uint32_t index : runs[i].indexes) answered[index] = 1;
    }
  }
}

void SendWholeWrite(std::span<const WritePart> parts, const wire::RequestId& id,
                    wire::HotrowClient& client, const wire::Call& call) {
  std::vector<wire::WritePart> request(parts.size());
  std::vector<wire::DirectProtocol::Source> sources;
  for (size_t i = 0; i < parts.size(); ++i) {
    DescribePart(parts[i], request[i]);
    sources.push_back({&request[i].keys, std::as_bytes(parts[i].keys)});
    sources.push_back({&request[i].rows, std::as_bytes(parts[i].rows)});
  }
  static_cast<wire::DirectProtocol&>(*client.getOutputProtocol()).WriteFrom(sources, [&] {
    client.send_writeRows(call, id, request);
  });
}

void PackWriteRuns(std::span<const WritePart> parts, Runs runs,
                   std::vector<wire::WritePart>& request) {
  request.resize(runs.size());
  for (size_t i = 0; i < runs.size(); ++i) {
    const WritePart& part = parts[runs[i].part];
    DescribePart(part, request[i]);
    Gather(part.keys, 1, runs[i].indexes, request[i].keys);
    Gather(part.rows, FloatsOf(part.op, part.table->spec), runs[i].indexes, request[i].rows);
  }
}

}  // namespace

absl::Status ReadRows(Caller& caller, std::span<const ReadPart> parts, Deadline deadline) {
  if (!caller.router().clustered() || !HasKeys(parts)) {
    absl::Status status = caller.Call(
        {.send = [&](wire::HotrowClient& client,
                     const wire::Call& call) { SendWholeRead(parts, client, call); },
         .receive = [&](wire::HotrowClient& client) { ReceiveWholeRead(parts, client); },
         .needs_lone_server = HasKeys(parts)},
        deadline);
    if (!absl::IsUnavailable(status)) return status;
  }
  HOTROW_ASSIGN_OR_RETURN(const TopologyPtr topology, caller.AwaitRoutes(deadline));
  const auto shard_count = static_cast<uint32_t>(topology->routes.primaries.size());
  KeySplit split(parts, shard_count);
  ShardProgress progress = {shard_count, split.Shards()};
  const auto send = [&](size_t piece, wire::HotrowClient& client, const wire::Call& call) {
    if (split.whole()) return SendWholeRead(parts, client, call);
    SendReadRuns(parts, split.RunsOf(piece), client, call);
  };
  const auto receive = [&](size_t piece, wire::HotrowClient& client) {
    if (split.whole()) return ReceiveWholeRead(parts, client);
    ReceiveReadRuns(parts, split.RunsOf(piece), client);
  };
  return caller.CallPrimaries(
      {[&](std::span<const Piece> pieces) { split.Split(pieces); }, send, receive}, progress,
      deadline);
}

absl::Status RowWrite::Send(const RequestId& request, std::span<const RequestId> given_up,
                            Deadline deadline) {
  wire::RequestId id = wire::ToWire(request);
  wire::Pack(given_up, id.given_up);
  if (!caller_.router().clustered() || !HasKeys(parts_)) {
    absl::Status status = SendWhole(id, deadline);
    whole_in_doubt_ = OutcomeOf(status) == WriteOutcome::kUnknown;
    if (!absl::IsUnavailable(status)) return status;
  }
  if (!split_) {
    HOTROW_ASSIGN_OR_RETURN(const TopologyPtr topology, caller_.AwaitRoutes(deadline));
    const auto shard_count = static_cast<uint32_t>(topology->routes.primaries.size());
    progress_ = {shard_count, split_.emplace(parts_, shard_count).Shards()};
    if (std::exchange(whole_in_doubt_, false)) {
      progress_.in_doubt.insert(progress_.pending.begin(), progress_.pending.end());
    }
  }
  return SendSplit(id, *split_, deadline);
}

absl::Status RowWrite::WithOutcome(const absl::Status& status) const {
  if (status.ok()) return status;
  if (progress_.some_done || in_doubt()) return MarkOutcomeUnknown(status);
  return {status.code(), status.message()};
}

absl::Status RowWrite::SendWhole(const wire::RequestId& id, Deadline deadline) {
  return caller_.Call(
      {.send = [&](wire::HotrowClient& client,
                   const wire::Call& call) { SendWholeWrite(parts_, id, client, call); },
       .receive = [](wire::HotrowClient& client) { client.recv_writeRows(); },
       .changes_store = true,
       .needs_lone_server = HasKeys(parts_)},
      deadline);
}

absl::Status RowWrite::SendSplit(const wire::RequestId& id, KeySplit& split, Deadline deadline) {
  std::vector<wire::WritePart> request;  // Each piece has left before the next is packed.
  const auto send = [&](size_t piece, wire::HotrowClient& client, const wire::Call& call) {
    if (split.whole()) return SendWholeWrite(parts_, id, client, call);
    PackWriteRuns(parts_, split.RunsOf(piece), request);
    client.send_writeRows(call, id, request);
  };
  return caller_.CallPrimaries(
      {[&](std::span<const Piece> pieces) { split.Split(pieces); }, send,
       [](size_t, wire::HotrowClient& client) { client.recv_writeRows(); }},
      progress_, deadline);
}

}  // namespace hotrow::internal
