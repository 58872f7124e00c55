#include "server/service/peer_conversions.h"

#include <algorithm>

#include "common/codec.h"
#include "common/counted.h"
#include "server/cluster/map_json.h"
#include "thrift/conversions.h"

namespace hotrow::service {
namespace {

namespace peer = wire::peer;

template <typename T>
absl::Status UnpackAll(const std::string& bytes, std::vector<T>& values) {
  HOTROW_ASSIGN_OR_RETURN(const std::span<const T> view, wire::Unpack<T>(bytes, "a packed field"));
  values.assign(view.begin(), view.end());
  return absl::OkStatus();
}

template <typename T>
absl::Status UnpackOne(const std::string& bytes, T& value) {
  if (bytes.size() == sizeof value && Decoder(bytes).Read(value)) return absl::OkStatus();
  return Invalid("malformed message: a packed field has {}, not {}", Counted(bytes.size(), "byte"),
                 sizeof value);
}

absl::Status UnpackMap(const std::string& text, cluster::MapPtr& map) {
  if (text.empty()) return absl::OkStatus();
  HOTROW_ASSIGN_OR_RETURN(map, cluster::DecodeMap(text));
  return absl::OkStatus();
}

std::string PackMap(const cluster::MapPtr& map) { return map != nullptr ? EncodeMap(*map) : ""; }

peer::Position Packed(cluster::Position position) {
  peer::Position out;
  out.epoch = static_cast<int64_t>(position.epoch);
  out.sequence = static_cast<int64_t>(position.sequence);
  return out;
}

cluster::Position Unpacked(const peer::Position& position) {
  return {static_cast<storage::Epoch>(position.epoch),
          static_cast<storage::Sequence>(position.sequence)};
}

peer::Sender Packed(const cluster::Sender& sender) {
  peer::Sender out;
  out.cluster_id = static_cast<int64_t>(sender.cluster_id);
  out.node = sender.member.node;
  out.incarnation = static_cast<int64_t>(sender.member.incarnation);
  out.map_version = static_cast<int64_t>(sender.map_version);
  return out;
}

cluster::Sender Unpacked(const peer::Sender& sender) {
  return {static_cast<uint64_t>(sender.cluster_id),
          {sender.node, static_cast<cluster::Incarnation>(sender.incarnation)},
          static_cast<uint64_t>(sender.map_version)};
}

void PutBody(const cluster::Heartbeat& heartbeat, peer::Request& out) {
  out.__isset.heartbeat = true;
  wire::Pack<cluster::ShardEpoch>(heartbeat.leases, out.heartbeat.leases);
  out.heartbeat.map_json = PackMap(heartbeat.map);
}

void PutBody(const cluster::Append& append, peer::Request& out) {
  out.__isset.entries = true;
  out.entries.reserve(append.entries.size());
  for (const cluster::Append::Entry& entry : append.entries) {
    peer::Entry& packed = out.entries.emplace_back();
    packed.record = BytesOf(entry.record);
    packed.base = Packed(entry.base);
    packed.position = Packed(entry.position);
    packed.writes = storage::ViewOf(entry.writes);
    packed.confirmed = entry.confirmed;
  }
}

void PutBody(const cluster::Copy& copy, peer::Request& out) {
  out.__isset.copy = true;
  out.copy.record = BytesOf(copy.record);
  out.copy.kind = static_cast<int8_t>(copy.kind);
  out.copy.run = static_cast<int64_t>(copy.run);
  out.copy.session = static_cast<int64_t>(copy.session);
  out.copy.step = static_cast<int64_t>(copy.step);
  out.copy.base = Packed(copy.base);
  out.copy.bytes = storage::ViewOf(copy.bytes);
}

void PutBody(const cluster::Digest& digest, peer::Request& out) {
  out.__isset.digest = true;
  out.digest.record = BytesOf(digest.record);
  out.digest.position = Packed(digest.position);
  out.digest.cursor = BytesOf(digest.from);
}

void PutBody(const cluster::Survey& survey, peer::Request& out) {
  out.__isset.survey = true;
  out.survey.with_map = survey.with_map;
  out.survey.with_store = survey.with_store;
}

void PutBody(const cluster::HeartbeatReply& reply, peer::Reply& out) {
  out.__isset.heartbeat = true;
  wire::Pack<uint8_t>(reply.granted, out.heartbeat.granted);
  out.heartbeat.leaving = reply.leaving;
  out.heartbeat.may_lead = reply.may_lead;
  out.heartbeat.corrupt = reply.corrupt;
}

void PutBody(const cluster::AppendReply& reply, peer::Reply& out) {
  out.__isset.verdicts = true;
  wire::Pack<cluster::AppendReply::Verdict>(reply.verdicts, out.verdicts);
}

void PutBody(const cluster::CopyReply& reply, peer::Reply& out) {
  out.__isset.copy = true;
  out.copy.replica = BytesOf(reply.replica);
  out.copy.run = static_cast<int64_t>(reply.run);
}

void PutBody(const cluster::DigestReply& reply, peer::Reply& out) {
  out.__isset.digest = true;
  out.digest.tables_version = static_cast<int64_t>(reply.tables_version);
  out.digest.ledger_checksum = static_cast<int64_t>(reply.ledger_checksum);
  wire::Pack<cluster::DigestReply::TableSum>(reply.tables, out.digest.tables);
}

void PutBody(const cluster::SurveyReply& reply, peer::Reply& out) {
  out.__isset.survey = true;
  out.survey.run = static_cast<int64_t>(reply.run);
  wire::Pack<cluster::ReplicaReport>(reply.replicas, out.survey.replicas);
  wire::Pack<uint8_t>(reply.serving, out.survey.serving);
  wire::Pack<uint8_t>(reply.unchecked, out.survey.unchecked);
  out.survey.map_json = PackMap(reply.map);
  out.survey.stuck_copies.insert(reply.stuck_copies.begin(), reply.stuck_copies.end());
  if (reply.store) out.survey.__set_store(wire::ToWire(*reply.store));
}

absl::Status GetBody(const peer::Heartbeat& in, cluster::Heartbeat& heartbeat) {
  HOTROW_RETURN_IF_ERROR(UnpackAll(in.leases, heartbeat.leases));
  return UnpackMap(in.map_json, heartbeat.map);
}

absl::Status GetBody(const std::vector<peer::Entry>& in, cluster::Append& append) {
  for (const peer::Entry& entry : in) {
    append.entries.push_back({{},
                              Unpacked(entry.base),
                              Unpacked(entry.position),
                              storage::Share(entry.writes),
                              entry.confirmed});
    HOTROW_RETURN_IF_ERROR(UnpackOne(entry.record, append.entries.back().record));
  }
  return absl::OkStatus();
}

absl::Status GetBody(const peer::Copy& in, cluster::Copy& copy) {
  copy = {{},
          static_cast<cluster::Copy::Kind>(in.kind),
          static_cast<uint64_t>(in.run),
          static_cast<uint64_t>(in.session),
          static_cast<uint64_t>(in.step),
          Unpacked(in.base),
          storage::Share(in.bytes)};
  if (copy.kind > cluster::Copy::Kind::kLedger) {
    return Invalid("malformed message: {} is not a step of a copy", int{in.kind});
  }
  return UnpackOne(in.record, copy.record);
}

absl::Status GetBody(const peer::Digest& in, cluster::Digest& digest) {
  digest.position = Unpacked(in.position);
  HOTROW_RETURN_IF_ERROR(UnpackOne(in.cursor, digest.from));
  return UnpackOne(in.record, digest.record);
}

absl::Status GetBody(const peer::Survey& in, cluster::Survey& survey) {
  survey = {in.with_map, in.with_store};
  return absl::OkStatus();
}

absl::Status GetBody(const peer::HeartbeatReply& in, cluster::HeartbeatReply& reply) {
  reply = {.leaving = in.leaving, .may_lead = in.may_lead, .corrupt = in.corrupt};
  return UnpackAll(in.granted, reply.granted);
}

absl::Status GetBody(const std::string& in, cluster::AppendReply& reply) {
  return UnpackAll(in, reply.verdicts);
}

absl::Status GetBody(const peer::CopyReply& in, cluster::CopyReply& reply) {
  reply = {.run = static_cast<uint64_t>(in.run)};
  return UnpackOne(in.replica, reply.replica);
}

absl::Status GetBody(const peer::DigestReply& in, cluster::DigestReply& reply) {
  reply = {static_cast<uint64_t>(in.tables_version), static_cast<uint64_t>(in.ledger_checksum)};
  return UnpackAll(in.tables, reply.tables);
}

absl::Status GetBody(const peer::SurveyReply& in, cluster::SurveyReply& reply) {
  reply.run = static_cast<uint64_t>(in.run);
  reply.stuck_copies.insert(in.stuck_copies.begin(), in.stuck_copies.end());
  if (in.__isset.store) {
    HOTROW_ASSIGN_OR_RETURN(reply.store, wire::FromWire(in.store));
  }
  HOTROW_RETURN_IF_ERROR(UnpackAll(in.replicas, reply.replicas));
  HOTROW_RETURN_IF_ERROR(UnpackAll(in.serving, reply.serving));
  HOTROW_RETURN_IF_ERROR(UnpackAll(in.unchecked, reply.unchecked));
  return UnpackMap(in.map_json, reply.map);
}

template <typename Body, typename Message, typename In>
absl::StatusOr<Message> WithBody(Message message, const In& in) {
  HOTROW_RETURN_IF_ERROR(GetBody(in, message.body.template emplace<Body>()));
  return message;
}

}  // namespace

peer::Request ToWire(const cluster::Request& request) {
  peer::Request out;
  out.protocol = wire::kProtocolVersion;
  out.sender = Packed(request.from);
  out.to = request.to;
  std::visit([&](const auto& body) { PutBody(body, out); }, request.body);
  return out;
}

absl::StatusOr<cluster::Request> FromWire(const peer::Request& in) {
  if (in.protocol != wire::kProtocolVersion) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "the node speaks protocol version {}, not {}", wire::kProtocolVersion,
                 in.protocol);
  }
  const cluster::Request head = {Unpacked(in.sender), in.to};
  if (in.__isset.heartbeat) return WithBody<cluster::Heartbeat>(head, in.heartbeat);
  if (in.__isset.entries) return WithBody<cluster::Append>(head, in.entries);
  if (in.__isset.copy) return WithBody<cluster::Copy>(head, in.copy);
  if (in.__isset.digest) return WithBody<cluster::Digest>(head, in.digest);
  if (in.__isset.survey) return WithBody<cluster::Survey>(head, in.survey);
  return absl::UnimplementedError("the node does not know this kind of request");
}

peer::Reply ToWire(const cluster::Reply& reply) {
  peer::Reply out;
  out.sender = Packed(reply.from);
  std::visit([&](const auto& body) { PutBody(body, out); }, reply.body);
  return out;
}

absl::StatusOr<cluster::Reply> FromWire(const peer::Reply& in) {
  const cluster::Reply head = {Unpacked(in.sender)};
  if (in.__isset.heartbeat) return WithBody<cluster::HeartbeatReply>(head, in.heartbeat);
  if (in.__isset.verdicts) return WithBody<cluster::AppendReply>(head, in.verdicts);
  if (in.__isset.copy) return WithBody<cluster::CopyReply>(head, in.copy);
  if (in.__isset.digest) return WithBody<cluster::DigestReply>(head, in.digest);
  if (in.__isset.survey) return WithBody<cluster::SurveyReply>(head, in.survey);
  return absl::InternalError("malformed reply: it is empty");
}

}  // namespace hotrow::service
