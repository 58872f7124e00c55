// The protocol between hotrow's clients and servers: Thrift's strict binary protocol, in frames of
// at most 5 MiB. Keys are packed unsigned 64-bit integers, gradients are 32-bit floats, and rows
// are packed values or full rows as in docs/disk-format.md, all little-endian.
//
// Fields and methods may be added without raising the version; a peer skips what it does not know.
// Adjacent releases work together, so one that raises it must still speak and serve the one before.

namespace cpp hotrow.wire

exception Failure {
  1: i32 code              // An absl::StatusCode. UNAVAILABLE means that a retry may succeed.
  2: string message
  3: bool outcome_unknown  // If false, this attempt at a write changed nothing.
  4: bool overloaded       // With UNAVAILABLE: the server is well, but its queue is full.
}

// The first argument of every method.
struct Call {
  1: i32 protocol    // 1. A server refuses a version that it does not speak.
  2: i32 timeout_ms  // This long after the call's first byte, the server gives up.
}

struct Table {
  1: string name
  2: i64 generation
  3: map<string, string> spec  // As in docs/tables.md, such as "dim": "64".
  4: i64 first_generation      // Of the tables whose place it has taken, or 0.
  5: map<string, string> declared  // For each setting that was altered, what createTable asked for.
}

struct TableRef {
  1: i64 generation
  2: string name  // Only for error messages.
}

struct ClientId {
  1: i64 issued_ms
  2: i64 nonce
}

struct Welcome {
  1: string version
  2: ClientId client
  3: i64 client_lifetime_ms  // Writes under an older id may be refused with ABORTED.
  4: bool clustered          // Whether the server is a node of a cluster.
}

// A write that is sent again under the same id is applied once.
struct RequestId {
  1: ClientId client
  2: i64 sequence           // From 1. With 0 the write is applied each time it is sent.
  3: i64 oldest_unfinished  // The client will never again send a lower sequence.
  // Requests that must not be applied after this one, at most 256. Each is 32 bytes: the two fields
  // of a client id, a sequence and an oldest_unfinished.
  4: binary given_up
}

struct ReadPart {
  1: TableRef table
  2: i8 columns  // 0 none, 1 the values, 2 the values and then the optimizer state.
  3: binary keys
  4: bool want_found
}

struct ReadResult {
  1: binary rows
  2: binary found  // A byte per key.
}

struct WritePart {
  1: TableRef table
  2: i8 op  // 0 assign, 1 assign with optimizer state, 2 push, 3 erase.
  3: binary keys
  4: binary rows
  5: optional double lr
  6: i64 lease  // The token of the write lease that the writer holds, or 0.
}

struct ScanPage {
  1: binary keys
  2: binary rows
  3: optional i64 next_hash  // Absent after the last page.
}

struct TableChanges {
  1: binary keys  // Written or erased, each once.
  2: bool dropped
}

// A cursor is 24 bytes: a shard and a state of 4 each, and an epoch and a sequence of 8 each.
// common/change_feed.h has the states.
struct ChangePage {
  1: i32 shards
  2: list<TableChanges> tables  // These two have one for each of the poll's.
  3: binary cursors
}

// From here to MeetingAnswer, the fields are those of common/training_backend.h.

struct LeaseTerms {
  1: string job
  2: string holder
  3: i64 duration_ms
}

struct LeaseChange {
  1: i64 token
  2: i8 ending  // 0 takes the lease, 1 ends it, 2 breaks it.
  3: LeaseTerms terms
  4: list<TableRef> tables
}

struct HeldLease {
  1: i64 token
  2: LeaseTerms terms
  3: list<TableRef> tables
  4: i64 remaining_ms
  5: i32 shards
}

struct LeaseSurvey {
  1: i32 shards
  2: i64 highest_token
  3: list<HeldLease> leases
}

struct MeetingQuestion {
  1: string name
  2: i32 rank
  3: i32 world_size
  4: i64 ticket
  5: optional binary payload
  6: i64 roll_call
  7: i64 earlier_roll_call
}

struct MeetingPayload {
  1: binary bytes
}

struct MeetingAnswer {
  1: i8 state
  2: i64 roll_call
  3: string obstacle
  4: list<MeetingPayload> payloads  // From first_rank on, as many as fit a reply.
}

// From here to CatalogChange, the fields are those of common/catalog.h. Lists of generations are
// packed 64-bit integers.

struct ModelVersion {
  1: i64 number
  2: i64 published_ms
  3: map<string, TableRef> tables
  4: map<string, string> metadata
}

struct Model {
  1: string name
  2: i64 revision
  3: i64 ticket
  4: i64 live
  5: i64 last_number
  6: list<ModelVersion> versions
}

struct UnfinishedJob {
  1: i64 token
  2: string job
  3: binary generations
  4: bool suspended
}

// Each kind uses some of the fields.
struct CatalogChange {
  1: i8 kind  // 0 to 3 begin, renew, commit and abort a stage, 4 sets a model, 5 notes a job.
  2: i64 stage
  3: i64 lifetime_ms
  4: list<Table> tables
  5: binary staged
  6: binary replaced
  7: bool despite_models
  8: optional Model model
  9: optional UnfinishedJob job
  10: bool takes_over
  11: bool adds_models
  12: list<Model> restored_models
  13: map<string, string> unfinished_jobs
  14: i64 expiry_held_until_ms
}

// From here to LoadedRows, the fields are those of common/checkpoint_backend.h.

struct CheckpointPiece {
  1: i64 first_hash
  2: i64 last_hash
  3: i64 rows
  4: binary files  // An id and a size for each, as packed 64-bit integers.
  5: i64 clock_ms
}

struct CheckpointSite {
  1: string node
  2: string path
  3: i64 directory_id
  4: bool sees_draft
  5: i32 shards
  6: i32 shards_held
  7: i64 free_bytes
  8: i64 clock_ms
}

struct CheckpointName {
  1: string name
  2: bool is_own
}

struct CheckpointChange {
  1: i8 kind
  2: i64 draft
  3: string name
  4: i32 page
  5: binary bytes
  6: bool only_own
}

struct SavedPiece {
  1: CheckpointPiece piece
  2: i64 written_bytes
}

struct LoadedRows {
  1: i64 rows
  2: i64 last_hash
  3: bool differs  // Only from comparePiece.
}

struct TableStatus {
  1: Table table
  2: i64 estimated_rows
}

// A bare short string would be under the 8 bytes that a reader expects of an element of a list.
struct NodeName {
  1: string name
}

struct RouteNode {
  1: string name
  2: string address
  3: bool holds_shards
}

struct Routes {
  1: i64 cluster_id
  2: i64 version
  3: list<RouteNode> nodes
  4: binary primaries  // By shard, an index into `nodes`, as packed 32-bit integers.
}

// From here to ClusterStatus, the fields are those of hotrow/cluster_status.h and
// common/cluster_backend.h.

struct RebalanceStep {
  1: bool dry_run
  2: i64 bytes_per_s
  3: string draining
}

struct ShardMove {
  1: i32 shard
  2: list<NodeName> from_nodes
  3: list<NodeName> to_nodes
  4: bool started
}

struct ReplicaMismatch {
  1: i32 shard
  2: string primary
  3: string node
  4: string table
}

struct VerifiedStretch {
  1: i64 rows
  2: i32 copies
  3: list<ReplicaMismatch> mismatches
  4: optional binary resume_at
}

struct ShardRecovery {
  1: i32 shard
  2: string primary
  3: i64 epoch
  4: i64 sequence
  5: bool may_lose_writes
}

struct Recovery {
  1: bool rebuilds_map
  2: list<ShardRecovery> shards
  3: list<NodeName> silent_nodes
}

struct NodeStatus {
  1: string name
  2: string address
  3: string zone
  4: double weight
  5: bool up
  6: bool draining
  7: i32 primaries
  8: i32 replicas
  9: string version
  10: i64 host_tier_bytes
  11: i64 ssd_bytes
}

struct ReplicaStatus {
  1: string node
  2: bool in_sync
  3: optional i64 lag
}

struct ShardStatus {
  1: i32 shard
  2: i64 epoch
  3: bool serving
  4: bool moving
  5: list<ReplicaStatus> replicas
}

struct Finding {
  1: string what
  2: string remedy
}

struct ClusterStatus {
  1: string name
  2: i64 map_version
  3: i32 replicas
  4: i32 min_copies
  5: list<NodeStatus> nodes
  6: list<ShardStatus> shards
  7: list<Finding> problems
  8: list<Finding> advice
}

struct StoreStatus {
  1: string version
  2: string durability
  3: i32 shards
  4: i64 epoch
  5: i64 memory_budget_bytes
  6: i64 host_tier_rows
  7: i64 host_tier_bytes
  8: i64 host_tier_capacity_bytes
  9: i64 write_buffer_bytes
  10: i64 log_bytes
  11: i64 ssd_bytes
  12: string ssd_reads
  13: string vector_target
  14: i64 memory_hits
  15: i64 ssd_hits
  16: i64 unknown_keys
  17: list<TableStatus> tables
  18: list<string> problems
  19: bool compacting
  20: optional ClusterStatus cluster
  21: i64 waiting_calls
  22: i64 refused_calls
  23: i64 dropped_calls
}

// In a cluster, calls that name keys, a hash or shards are for the primary of those shards, and any
// other node answers UNAVAILABLE. flushRows flushes the node that is asked. Any node takes the rest.
service Hotrow {
  // Gives the connection the token's role. On a server that has tokens it must come first, and other
  // calls fail with UNAUTHENTICATED or PERMISSION_DENIED. An empty token asks whether it has any.
  void signIn(1: Call call, 2: string token) throws (1: Failure failure)
  Welcome hello(1: Call call) throws (1: Failure failure)

  Table createTable(1: Call call, 2: string name, 3: map<string, string> spec)
      throws (1: Failure failure)
  Table getTable(1: Call call, 2: string name) throws (1: Failure failure)
  list<Table> listTables(1: Call call) throws (1: Failure failure)
  Table alterTable(1: Call call, 2: TableRef table, 3: map<string, string> changes)
      throws (1: Failure failure)
  void dropTable(1: Call call, 2: TableRef table) throws (1: Failure failure)

  list<ReadResult> readRows(1: Call call, 2: list<ReadPart> parts) throws (1: Failure failure)
  void writeRows(1: Call call, 2: RequestId id, 3: list<WritePart> parts)
      throws (1: Failure failure)
  ScanPage scanRows(1: Call call, 2: TableRef table, 3: i8 columns, 4: i64 first_hash)
      throws (1: Failure failure)
  i64 countRows(1: Call call, 2: TableRef table) throws (1: Failure failure)

  ChangePage pollChanges(1: Call call, 2: list<TableRef> tables, 3: binary cursors, 4: i32 wait_ms)
      throws (1: Failure failure)

  // `shards` are as for countShards, and none means all. On a cluster dropTable does not look for
  // leases: the client does so first.
  void changeLease(1: Call call, 2: LeaseChange change, 3: binary shards)
      throws (1: Failure failure)
  void extendLease(1: Call call, 2: i64 token, 3: binary shards) throws (1: Failure failure)
  LeaseSurvey surveyLeases(1: Call call, 2: binary shards) throws (1: Failure failure)
  // For the primary of the shard that ShardOfMeeting gives.
  MeetingAnswer askMeeting(1: Call call, 2: MeetingQuestion question, 3: i32 first_rank)
      throws (1: Failure failure)

  list<Table> changeCatalog(1: Call call, 2: CatalogChange change) throws (1: Failure failure)
  list<Model> listModels(1: Call call, 2: string name, 3: bool latest) throws (1: Failure failure)
  list<UnfinishedJob> listUnfinishedJobs(1: Call call) throws (1: Failure failure)

  // These four work on the checkpoint directory of the node that is asked.
  CheckpointSite surveySite(1: Call call, 2: i64 draft) throws (1: Failure failure)
  list<CheckpointName> listCheckpoints(1: Call call, 2: string after) throws (1: Failure failure)
  binary readManifestPage(1: Call call, 2: string name, 3: i32 page) throws (1: Failure failure)
  void changeCheckpoint(1: Call call, 2: CheckpointChange change) throws (1: Failure failure)
  SavedPiece savePiece(1: Call call, 2: i64 draft, 3: TableRef table, 4: CheckpointPiece piece,
                       5: string earlier) throws (1: Failure failure)
  LoadedRows loadPiece(1: Call call, 2: string checkpoint, 3: CheckpointPiece piece,
                       4: i32 row_floats, 5: TableRef table) throws (1: Failure failure)
  LoadedRows comparePiece(1: Call call, 2: string checkpoint, 3: CheckpointPiece piece,
                          4: TableRef table) throws (1: Failure failure)

  void flushRows(1: Call call) throws (1: Failure failure)
  StoreStatus getStatus(1: Call call) throws (1: Failure failure)

  // A lone server answers these with FAILED_PRECONDITION.
  Routes getRoutes(1: Call call) throws (1: Failure failure)
  // `shards` are packed 32-bit integers, in rising order.
  i64 countShards(1: Call call, 2: TableRef table, 3: binary shards) throws (1: Failure failure)
  list<ShardMove> rebalance(1: Call call, 2: RebalanceStep step) throws (1: Failure failure)
  void setDraining(1: Call call, 2: string node, 3: bool draining) throws (1: Failure failure)
  void removeNode(1: Call call, 2: string node) throws (1: Failure failure)
  VerifiedStretch verifyShard(1: Call call, 2: i32 shard, 3: binary resume_at)
      throws (1: Failure failure)
  Recovery recover(1: Call call, 2: bool accept_loss, 3: bool dry_run) throws (1: Failure failure)
}
