// The emulator's side of client/cuda/train/nccl_api.h, for ranks that are threads of this process.
// They may share a GPU.
//
// Communicators never block. A group reaches its stream only while its communicator is polled. Once
// the stream gets there the group is offered to the peers, and holds the stream until each of its
// operations has met its counterpart, or the communicator is aborted. One that waits for a peer
// that has gone gives a remote error. The machine's lock guards everything here.

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "client/cuda/train/nccl_api.h"
#include "tests/emulator/fault.h"
#include "tests/emulator/machine.h"

namespace hotrow::gpu::train {
namespace {

using emulator::Call;
using emulator::Fault;

struct Operation {
  bool sends;
  void* data;
  size_t bytes;
  int peer;
  bool complete = false;
};

struct Group {
  int device = 0;
  cudaStream_t stream = nullptr;
  std::vector<Operation> operations;
  // A stream that stands for the group's end: its one operation completes when the group does.
  std::shared_ptr<emulator::Queue> gate = std::make_shared<emulator::Queue>();

  bool over() const { return gate->completed != 0; }
  void End() const { gate->completed = 1; }
};

struct Rank {
  bool joined = false;
  bool gone = false;
  std::shared_ptr<Group> offered;
};

using Ranks = std::vector<Rank>;

}  // namespace

struct Nccl::Comm {
  std::shared_ptr<Ranks> ranks;
  int rank;
  int device;
  bool connected = false;
  std::shared_ptr<Group> unqueued;
  std::shared_ptr<Group> last;
};

namespace {

struct OpenGroup {
  Nccl::Comm* comm = nullptr;
  std::shared_ptr<Group> group;
};
thread_local OpenGroup open_group;

std::map<uint64_t, std::weak_ptr<Ranks>>& RanksById() {
  static auto* const ranks = new std::map<uint64_t, std::weak_ptr<Ranks>>;
  return *ranks;
}

void EndIfComplete(const Group& group) {
  if (std::ranges::all_of(group.operations, &Operation::complete)) group.End();
}

// Carries out those of a rank's operations whose counterparts have been offered.
void Meet(const emulator::AddressSpace& memory, Ranks& ranks, int rank) {
  Group& mine = *ranks[rank].offered;
  for (Operation& operation : mine.operations) {
    Group* const theirs = ranks[operation.peer].offered.get();
    if (theirs == nullptr || theirs->over()) continue;
    const auto other = std::ranges::find_if(theirs->operations, [&](const Operation& candidate) {
      return !candidate.complete && candidate.peer == rank && candidate.sends != operation.sends;
    });
    if (other == theirs->operations.end()) continue;
    if (other->bytes != operation.bytes) Fault("a send and its receive have different counts");
    if (operation.bytes != 0) {
      const emulator::Bytes here = memory.Translate(operation.data, operation.bytes, mine.device);
      const emulator::Bytes there = memory.Translate(other->data, other->bytes, theirs->device);
      CopyBytes(operation.sends ? there : here, operation.sends ? here : there, operation.bytes);
    }
    operation.complete = other->complete = true;
    EndIfComplete(*theirs);
  }
  EndIfComplete(mine);
}

void QueueGroup(Call& call, Nccl::Comm& comm) {
  const std::shared_ptr<Group> group = comm.last = std::move(comm.unqueued);
  call.Enqueue(group->stream,
               [group, ranks = comm.ranks, rank = comm.rank, memory = &call->memory] {
                 if (group->over()) return true;
                 (*ranks)[rank].offered = group;
                 Meet(*memory, *ranks, rank);
                 return true;
               });
  call.Enqueue(group->stream, [] { return true; }, {group->gate, 1});
}

Nccl::Result GetUniqueId(Nccl::UniqueId* id) {
  const Call call;
  const uint64_t number = RanksById().size();
  RanksById()[number];
  std::memcpy(id->bytes + sizeof id->bytes - sizeof number, &number, sizeof number);
  return Nccl::kSuccess;
}

Nccl::Result InitRank(Nccl::Comm** comm, int count, Nccl::UniqueId id, int rank,
                      Nccl::Config* config) {
  const Call call;
  uint64_t number = 0;
  std::memcpy(&number, id.bytes + sizeof id.bytes - sizeof number, sizeof number);
  if (!RanksById().contains(number)) Fault("NCCL was given an id that it did not make");
  if (config->blocking != 0) Fault("only communicators that do not block are emulated");
  std::shared_ptr<Ranks> ranks = RanksById()[number].lock();
  if (ranks == nullptr) RanksById()[number] = ranks = std::make_shared<Ranks>(count);
  if (std::ssize(*ranks) != count || rank < 0 || rank >= count || (*ranks)[rank].joined) {
    Fault("the ranks of a communicator disagree");
  }
  (*ranks)[rank].joined = true;
  *comm = new Nccl::Comm{ranks, rank, Call::device()};
  return Nccl::kInProgress;
}

Nccl::Result StateOf(Call& call, Nccl::Comm& comm) {
  const Ranks& ranks = *comm.ranks;
  comm.connected = comm.connected || std::ranges::all_of(ranks, &Rank::joined);
  if (!comm.connected) return Nccl::kInProgress;
  if (comm.unqueued != nullptr) {
    if (call->random.Below(4) == 0) return Nccl::kInProgress;
    QueueGroup(call, comm);
  }
  if (comm.last == nullptr) return Nccl::kSuccess;
  const bool orphaned = std::ranges::any_of(comm.last->operations, [&](const Operation& operation) {
    return !operation.complete && ranks[operation.peer].gone;
  });
  return orphaned ? Nccl::kRemoteError : Nccl::kSuccess;
}

Nccl::Result GetAsyncError(Nccl::Comm* comm, Nccl::Result* state) {
  Call call;
  *state = StateOf(call, *comm);
  return Nccl::kSuccess;
}

Nccl::Result Abort(Nccl::Comm* comm) {
  const Call call;
  if (comm->last != nullptr) comm->last->End();
  (*comm->ranks)[comm->rank].gone = true;
  delete comm;
  return Nccl::kSuccess;
}

Nccl::Result Destroy(Nccl::Comm* comm) {
  if (const Call call; !comm->connected || comm->unqueued != nullptr ||
                       (comm->last != nullptr && !comm->last->over())) {
    Fault("destroying a busy communicator would hang; it must be aborted");
  }
  return Abort(comm);
}

Nccl::Result GroupStart() {
  if (open_group.group != nullptr) Fault("groups within groups are not emulated");
  open_group = {nullptr, std::make_shared<Group>()};
  return Nccl::kSuccess;
}

Nccl::Result GroupEnd() {
  const Call call;
  const OpenGroup ended = std::exchange(open_group, {});
  if (ended.comm == nullptr) return Nccl::kSuccess;
  ended.comm->unqueued = ended.group;
  ++call->nccl_groups;
  return Nccl::kInProgress;
}

Nccl::Result AddOperation(const Operation& operation, int type, Nccl::Comm* comm, void* stream) {
  Call call;
  if (open_group.group == nullptr || type != Nccl::kUint8) Fault("only grouped bytes are emulated");
  if (!comm->connected || comm->unqueued != nullptr) Fault("a communicator was used while busy");
  if (operation.peer < 0 || operation.peer >= std::ssize(*comm->ranks)) Fault("no such peer");
  const auto* const allocation = call->memory.Find(operation.data);
  if (operation.bytes != 0 && (allocation == nullptr || allocation->type == cudaMemoryTypeHost)) {
    Fault("NCCL was given host memory");
  }
  Group& group = *open_group.group;
  group.stream = static_cast<cudaStream_t>(stream);
  group.device = call.QueueOf(group.stream)->device;
  if (group.device != comm->device) Fault("NCCL was given a stream of another GPU");
  group.operations.push_back(operation);
  open_group.comm = comm;
  return Nccl::kSuccess;
}

Nccl::Result Send(const void* from, size_t count, int type, int peer, Nccl::Comm* comm,
                  void* stream) {
  return AddOperation({true, const_cast<void*>(from), count, peer}, type, comm, stream);
}

Nccl::Result Receive(void* to, size_t count, int type, int peer, Nccl::Comm* comm, void* stream) {
  return AddOperation({false, to, count, peer}, type, comm, stream);
}

}  // namespace

absl::StatusOr<Nccl> LoadNccl() {
  if (!Call()->hardware.has_nccl) return absl::FailedPreconditionError("the emulator has no NCCL");
  return Nccl{.library = "the emulator",
              .get_unique_id = GetUniqueId,
              .comm_init_rank_config = InitRank,
              .comm_get_async_error = GetAsyncError,
              .comm_destroy = Destroy,
              .comm_abort = Abort,
              .group_start = GroupStart,
              .group_end = GroupEnd,
              .send = Send,
              .recv = Receive,
              .get_error_string = [](Nccl::Result) { return "remote process exited"; },
              .get_last_error = [](Nccl::Comm*) { return ""; }};
}

}  // namespace hotrow::gpu::train
