#ifndef HOTROW_SERVER_CLUSTER_NODE_STATE_H_
#define HOTROW_SERVER_CLUSTER_NODE_STATE_H_

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/mutex.h"
#include "server/cluster/cluster_options.h"
#include "server/cluster/map_store.h"
#include "server/cluster/messages.h"
#include "server/cluster/timing.h"

namespace hotrow::cluster {

// The rules that safety rests on. Only the simulation turns one off, to show that it would notice.
struct Safeguards {
  bool refuse_lower_epochs = true;
  bool commit_on_every_member = true;
  bool count_joining_members = true;
  bool renew_incarnation = true;
  bool doubt_after_restart = true;
  bool read_under_lease = true;
  bool wait_out_leases = true;
  bool copy_request_ids = true;
};

struct NodeSettings {
  ClusterOptions options;
  std::string address;
  Durability durability = Durability::kLog;
  uint64_t boot_id = 0;  // 0 if unknown.
  Safeguards safeguards;
  bool has_address_to_itself = true;  // No other process is answering there.
};

// The world outside a node, which must outlive it.
struct Surroundings {
  Runtime& runtime;
  Transport& transport;
  MapStore& map_store;
  engine::ReplicaStore& store;
};

// A backup, as its primary sees it.
struct Follower {
  Member member;
  Epoch since{};  // What it said in earlier epochs was said of a replica that it may have given up.
  // It is not in the record yet, but a swap that puts it there may land at any time in this epoch.
  bool joining = false;
  bool failed = false;  // It cannot take the entries, and must go.
  bool ahead = false;   // It has more than the primary, which must go.
  Time heard;           // When it last granted a lease, or became a follower.
  Time lease_until;
  std::optional<Position> logged;     // The last entry that it has said it has, in this term.
  std::optional<Position> committed;  // The last that it knows to be committed.
};

enum class Outcome : uint8_t { kCommitted, kOpen, kShortOfCopies, kUnknown };

// A corrupt file of this node that has ended a copy.
struct Corruption {
  std::string cause;
  std::optional<engine::RowCursor> at;  // The start of the stretch that the copy had come to.
  uint64_t tables_version = 0;          // With other tables, its rows may no longer be wanted.
};

// What a primary keeps for one term, from the epoch that elects it to the one that replaces it.
struct Term {
  Epoch since{};
  uint64_t map_version = 0;  // The first that this node saw it in.
  bool serving = false;      // Its marker is committed and no earlier lease is outstanding.
  std::vector<Follower> followers;
  int holds = 0;         // Writes wait while this is above 0.
  bool copying = false;  // A copy to another node is under way.
  Time next_copy;
  std::optional<Corruption> corruption;  // Until a copy gets past it.

  // For the uncommitted entry, if there is one: when it was logged, and who waits for it, by shard.
  Time staged;
  std::shared_ptr<std::vector<Outcome>> outcomes;

  Follower* FindFollower(std::string_view node);
};

struct Grant {
  Member to;
  Time until;
};

// The last copy that a primary began here.
struct CopySession {
  std::pair<Epoch, uint64_t> id;
  bool open = false;
  uint64_t steps_taken = 0;
  bool unflushed = false;
};

// What a member knows of its own replica. After a restart its log may lack its end, as when the
// directory is from a snapshot, and only another member can tell.
enum class Standing : uint8_t {
  kUnchecked,
  kCompared,   // It has all that some other member has, so it may go on without the rest.
  kConfirmed,  // It has every committed entry, so it may cut off what only others have.
};

struct LocalShard {
  // One task is using the replica, without the mutex. This is the lock that orders its writes.
  bool busy = false;
  std::optional<Term> term;  // While the map names this node the primary.
  std::vector<Grant> grants;
  Time primary_heard;  // When the primary last asked for a lease, or became the primary.
  Standing standing = Standing::kConfirmed;
  CopySession copy;

  void RaiseStanding(Standing to) { standing = std::max(standing, to); }
};

struct Peer {
  // As of its last message.
  Incarnation incarnation{};
  uint64_t map_version = 0;

  std::optional<Time> answered;  // A heartbeat.
  Time known_since;
  bool leaving = false;
  bool may_lead = false;
  bool corrupt = false;
  bool beat_now = false;
  std::unique_ptr<Signal> beats;
  std::unique_ptr<Signal> entries;
};

// What the parts of a node share. The mutex guards all that is not const, and is never held while
// the disk, the network or etcd is in use.
struct NodeState {
  NodeState(NodeSettings node_settings, const Surroundings& surroundings);

  const NodeSettings settings;
  Runtime& runtime;
  Transport& transport;
  MapStore& map_store;
  engine::ReplicaStore& store;

  Mutex mutex;
  const std::unique_ptr<Signal> changed;  // A shard, or the map.
  const std::unique_ptr<Signal> decide;   // Something may call for a change to the map.
  const std::unique_ptr<Signal> chores;   // A term may need starting, or a shard copying.

  Member self;
  uint64_t run = 0;
  MapPtr map;  // Never null once the node has started.
  // Until the map shows this run, the node only answers surveys.
  bool joined = false;
  bool storing_tables = false;  // Those of a map that is about to be adopted.
  bool digesting = false;
  bool leaving = false;
  bool stopping = false;
  bool withdrawn = false;  // See AwaitsRebuild.
  absl::Status etcd_problem;
  bool map_is_lost = false;
  std::map<std::string, std::string> denials;  // By node, those that the last survey met.

  Time leases_unknown_until;  // An earlier run may have granted any.
  Time awake_since;           // Silence before this may have been our own.
  Time last_awake;
  Time unwell_until;                  // The disk has refused a write lately.
  std::multiset<Time> disk_work_due;  // Of the calls of OnDisk that are under way.
  // A corrupt file that has kept this node from taking rows, until it should have done so again.
  struct {
    std::string cause;
    Time until;
  } write_corruption;
  std::vector<LocalShard> shards;
  std::map<std::string, Peer, std::less<>> peers;  // Entries are never removed.

  const Timers& timers() const { return settings.options.timers; }
  // For the store's own waits.
  Deadline DiskDeadline() const { return Deadline::After(timers().disk_limit); }

  // The rest needs the mutex. Those that wait release it meanwhile.

  Time Now() const { return runtime.Now(); }
  LocalShard& At(Shard shard) { return shards[IndexOf(shard)]; }
  const ShardRecord& RecordOf(Shard shard) const { return (*map)[shard]; }
  engine::ReplicaState ReplicaOf(Shard shard) const { return store.replica(shard).state(); }
  std::vector<Shard> AllShards() const;
  // Null if the term has ended.
  Term* TermOf(Shard shard, Epoch since);

  bool IsUp(std::string_view node) const;
  // For how long it has not answered, or 0 for this node.
  Duration Silence(std::string_view node) const;
  // Whether some work of the store is overdue by more than the others would wait for it.
  bool DiskHangs() const;
  bool IsUnwell() const { return Now() < unwell_until || DiskHangs(); }
  // Whether a table file is corrupt, in a cluster that keeps other copies to rebuild it from.
  bool IsCorrupt() const { return map->settings.replicas > 1 && !store.corruption().ok(); }
  // Whether it is corrupt and has left all shards. From then on it joins none until it restarts.
  bool AwaitsRebuild();
  bool MayLead() const;

  void DoubtReplicas();
  // Of the shards that it is a member of.
  bool ReplicasAreConfirmed() const;

  // To be called every tick, and before any decision, to notice when the process has been stalled.
  void NoteAwake();

  // Returns whether `done` came true before `until` and before the node stopped.
  bool Await(Signal& signal, Time until, absl::FunctionRef<bool()> done);
  void Wait(Signal& signal, Time until);
  void Pause(Duration duration);
  void WakeAll();

  // Runs `work` without the mutex.
  template <typename Work>
  auto Unlocked(Work work) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    mutex.Unlock();
    const struct Relock {
      ~Relock() ABSL_NO_THREAD_SAFETY_ANALYSIS { held.Lock(); }
      Mutex& held;
    } relock{mutex};
    return work();
  }

  // The same for work that uses the disk, and ends by `due` if that answers. Work of any size may
  // take until its deadline on a healthy disk.
  template <typename Work>
  auto OnDisk(Time due, Work work) {
    const auto entry = disk_work_due.insert(std::max(due, Now()));
    auto result = Unlocked(std::move(work));
    disk_work_due.erase(entry);
    return result;
  }
  // For work that is given DiskDeadline, or is small.
  template <typename Work>
  auto OnDisk(Work work) {
    return OnDisk(Now() + timers().disk_limit, std::move(work));
  }

  // Returns the outcome of a write to the store, having noted a corrupt file that it met.
  absl::Status NoteWrite(absl::Status status);

  // Has the store take steps for shards that the caller has made busy.
  absl::Status Take(std::span<const storage::ReplicaStep> steps, bool logged = true);

  absl::Status SyncLog();

  // Sends a request and waits for the reply. `wanted` is called with the mutex.
  template <typename ReplyBody, typename Body>
  absl::StatusOr<ReplyBody> Ask(const Member& to, Body body, Duration timeout,
                                const std::function<bool()>& wanted = nullptr) {
    absl::StatusOr<Reply> reply = Exchange(to, {.body = std::move(body)}, timeout, wanted);
    if (!reply.ok()) return reply.status();
    if (auto* const answer = std::get_if<ReplyBody>(&reply->body)) return std::move(*answer);
    return absl::InternalError("malformed reply: it answers another request");
  }
  // With incarnation 0, from whichever runs under the name.
  absl::StatusOr<Reply> Exchange(const Member& to, Request request, Duration timeout,
                                 const std::function<bool()>& wanted = nullptr);

  Sender AsSender() const { return {map->id, self, map->version}; }
  void NoteSender(const Sender& sender);

 private:
  absl::Status WriteLog(absl::FunctionRef<absl::Status()> write);
};

// Keeps some shards busy, from a moment when none was, until it is destroyed. Both need the mutex.
class Turn {
 public:
  Turn(NodeState& node, std::vector<Shard> shards);
  ~Turn();
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

  // Waits until a turn can be taken.
  static absl::Status Await(NodeState& node, std::span<const Shard> shards);

 private:
  NodeState& node_;
  const std::vector<Shard> shards_;
};

}  // namespace hotrow::cluster

#endif  // HOTROW_SERVER_CLUSTER_NODE_STATE_H_
