// What the nodes of a cluster say to each other, on the port and in the framing of hotrow.thrift.
// server/cluster/messages.h says what the messages mean. An array with an element for each shard
// is a packed binary field, of the little-endian structs named here.

include "hotrow.thrift"

namespace cpp hotrow.wire.peer

struct Sender {
  1: i64 cluster_id
  2: string node
  3: i64 incarnation
  4: i64 map_version
}

struct Position {
  1: i64 epoch
  2: i64 sequence
}

struct Heartbeat {
  1: binary leases  // ShardEpoch
  2: binary map_json  // Or empty.
}

struct HeartbeatReply {
  1: binary granted
  2: bool leaving
  3: bool may_lead
  4: bool corrupt
}

struct Entry {
  1: binary record  // ShardEpoch
  2: Position base
  3: Position position
  4: binary writes
  5: bool confirmed
}

struct Copy {
  1: binary record  // ShardEpoch
  2: i8 kind
  3: i64 run
  4: i64 session
  5: i64 step
  6: Position base
  7: binary bytes
}

struct CopyReply {
  1: binary replica  // ReplicaReport
  2: i64 run
}

struct Digest {
  1: binary record  // ShardEpoch
  2: Position position
  3: binary cursor  // RowCursor
}

struct DigestReply {
  1: i64 tables_version
  2: i64 ledger_checksum
  3: binary tables  // TableSum
}

struct Survey {
  1: bool with_map
  2: bool with_store
}

struct SurveyReply {
  1: i64 run
  2: binary replicas  // ReplicaReport
  3: binary serving
  4: binary map_json
  5: optional hotrow.StoreStatus store
  6: map<i32, string> stuck_copies
  7: binary unchecked
}

// Each has one of its optional fields.
struct Request {
  1: i32 protocol
  2: Sender sender
  3: string to
  4: optional Heartbeat heartbeat
  5: optional list<Entry> entries
  6: optional Copy copy
  7: optional Digest digest
  8: optional Survey survey
}

struct Reply {
  1: Sender sender
  2: optional HeartbeatReply heartbeat
  3: optional binary verdicts
  4: optional CopyReply copy
  5: optional DigestReply digest
  6: optional SurveyReply survey
}

service Peer {
  Reply peerCall(1: Request request) throws (1: hotrow.Failure failure)
}
