// What nodes say to each other.

#ifndef HOTROW_SERVER_CLUSTER_MESSAGES_H_
#define HOTROW_SERVER_CLUSTER_MESSAGES_H_

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "hotrow/store_status.h"
#include "server/cluster/cluster_map.h"
#include "server/cluster/runtime.h"
#include "server/engine/replica_store.h"

namespace hotrow::cluster {

struct ShardEpoch {
  Shard shard{};
  uint32_t unused = 0;
  Epoch epoch{};
};

// From every node to every other, several times a second.
struct Heartbeat {
  std::vector<ShardEpoch> leases;  // That the sender, as their primary, asks for.
  MapPtr map;                      // Null unless the receiver's seems to be older.
};
struct HeartbeatReply {
  std::vector<uint8_t> granted;  // For each lease.
  bool leaving = false;          // The node is about to stop, and wants to hold up no write.
  bool may_lead = false;         // It could serve a shard that it was handed at once.
  bool corrupt = false;          // It has met a corrupt file, and waits to be rebuilt.
};

// From a primary to a backup.
struct Append {
  struct Entry {
    ShardEpoch record;
    Position base;      // Is committed.
    Position position;  // The same as `base` if there is only that to say.
    storage::SharedBytes writes;
    bool confirmed = false;  // The primary knows that it has every committed entry.
  };
  std::vector<Entry> entries;
};
struct AppendReply {
  enum class Verdict : uint8_t {
    kLogged,
    kRefused,
    kDoesNotFollow,  // The backup has no more than the primary, and cannot take the entry.
    kAhead,  // The backup has writes that the primary lacks, and that may have been acknowledged.
  };
  std::vector<Verdict> verdicts;
};

// From a primary to a node that is to become its backup: a probe, and then a session of numbered
// steps. A step that is repeated is taken once.
struct Copy {
  enum class Kind : uint8_t {
    kProbe,
    kErase,     // Whatever rows the replica has.
    kBulkRows,  // Rows of a replica that is being filled anew, which need not be logged.
    kRows,
    kLedger,  // The last step.
  };

  ShardEpoch record;
  Kind kind = Kind::kProbe;
  uint64_t run = 0;      // The receiver's, from the probe.
  uint64_t session = 0;  // Rises within a primary's term.
  uint64_t step = 0;     // From 0.
  Position base;         // Where a catch-up starts.
  storage::SharedBytes bytes;
};

struct ReplicaReport {
  engine::Condition condition{};
  Position applied;
  Position last;
};

struct CopyReply {
  ReplicaReport replica;
  uint64_t run = 0;
};

// From a primary that is holding its writes: the checksums of a stretch of rows.
struct Digest {
  ShardEpoch record;
  Position position;
  engine::RowCursor from;
};
struct DigestReply {
  struct TableSum {
    uint64_t generation = 0;
    uint64_t checksum = 0;

    bool operator==(const TableSum&) const = default;
  };
  uint64_t tables_version = 0;
  uint64_t ledger_checksum = 0;
  std::vector<TableSum> tables;
};

// From any node, for an operator.
struct Survey {
  bool with_map = false;
  bool with_store = false;
};
struct SurveyReply {
  uint64_t run = 0;
  std::vector<ReplicaReport> replicas;  // By shard.
  std::vector<uint8_t> serving;         // By shard.
  std::vector<uint8_t> unchecked;       // By shard. See Standing.
  MapPtr map;
  std::optional<StoreStatus> store;
  std::map<uint32_t, std::string> stuck_copies;  // By shard: the corruption that stops its copy.
};

struct Sender {
  uint64_t cluster_id = 0;
  Member member;
  uint64_t map_version = 0;
};

// Any message may be lost, delayed or repeated.
struct Request {
  Sender from;
  std::string to;
  std::variant<Heartbeat, Append, Copy, Digest, Survey> body;
};
struct Reply {
  Sender from;
  std::variant<HeartbeatReply, AppendReply, CopyReply, DigestReply, SurveyReply> body;
};

// Begins the message of a transport's error if the node is alive, but one of the two does not take
// the other's certificate or token. To the protocol it is then as good as cut off.
inline constexpr std::string_view kDenialPrefix = "cannot talk to another node: ";

// The cause of a denial, or nothing.
inline std::string DenialIn(const absl::Status& status) {
  const std::string text(status.message());
  return text.starts_with(kDenialPrefix) ? text.substr(kDenialPrefix.size()) : "";
}

// Carries requests to other nodes. Thread-safe.
class Transport {
 public:
  virtual ~Transport() = default;

  // Fails with Unavailable if there is no answer, and gives up early once `wanted` says no.
  virtual absl::StatusOr<Reply> Call(const std::string& address, const Request& request,
                                     Duration timeout, const std::function<bool()>& wanted) = 0;
};

}  // namespace hotrow::cluster

#endif  // HOTROW_SERVER_CLUSTER_MESSAGES_H_
