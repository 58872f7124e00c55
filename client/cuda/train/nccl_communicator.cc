#include "client/cuda/train/nccl_communicator.h"

#include <chrono>
#include <cstring>
#include <future>
#include <thread>
#include <utility>

#include "client/cuda/runtime.h"
#include "client/cuda/train/nccl_api.h"
#include "client/cuda/train/stream_call.h"
#include "common/status.h"
#include "hotrow/interrupt.h"

namespace hotrow::gpu::train {
namespace {

using internal::Transfer;

// For NCCL's kernel to see that it was aborted, and for NCCL to free a communicator.
constexpr std::chrono::seconds kAbortTime(2);
constexpr std::chrono::seconds kReleaseTime(5);

// What a rank brings to the meeting starts with one of these. Rank 0 then adds NCCL's id, and a
// rank that has failed the reason.
constexpr char kReady = '+';
constexpr char kFailed = '-';

absl::Status NcclStatus(const Nccl& nccl, Nccl::Result result, std::string_view action) {
  if (result == Nccl::kSuccess || result == Nccl::kInProgress) return absl::OkStatus();
  const std::string_view detail = nccl.get_last_error(nullptr);
  return Error(absl::StatusCode::kUnavailable, "NCCL could not {}: {}{}{}", action,
               nccl.get_error_string(result), detail.empty() ? "" : ": ", detail);
}

// NCCL does not say whom it is waiting for.
std::string PeersOf(std::span<const Transfer> by_rank, size_t self) {
  std::string peers;
  for (size_t rank = 0; rank < by_rank.size(); ++rank) {
    if (rank == self || by_rank[rank].send_bytes + by_rank[rank].receive_bytes == 0) continue;
    if (!peers.empty()) return "the other ranks";
    peers = fmt::format("rank {}", rank);
  }
  return peers;
}

// NCCL works on a stream of its own, and is given work only once the caller's is done. So its
// kernel is never queued behind other work, and stops as soon as it is aborted.
class NcclCommunicator final : public internal::Communicator {
 public:
  NcclCommunicator(Nccl nccl, int ordinal, uint32_t rank)
      : nccl_(std::move(nccl)), ordinal_(ordinal), rank_(rank), gpu_(ordinal) {}

  ~NcclCommunicator() override {
    // Unlike an abort, this lets what has been sent leave the host.
    if (comm_ != nullptr) Release(nccl_.comm_destroy);
    if (!releaser_.joinable()) return;
    released_.wait_for(kReleaseTime) == std::future_status::ready ? releaser_.join()
                                                                  : releaser_.detach();
  }

  absl::Status Open(const Nccl::UniqueId& id, uint32_t world_size, Deadline deadline) {
    HOTROW_RETURN_IF_ERROR(gpu_->stream.Create());
    HOTROW_RETURN_IF_ERROR(gpu_->done.Create());
    HOTROW_RETURN_IF_ERROR(gpu_->arrays_ready.Create());
    constexpr std::string_view kAction = "connect the ranks";
    Nccl::Config config;
    absl::Status status = NcclStatus(
        nccl_, nccl_.comm_init_rank_config(&comm_, world_size, id, rank_, &config), kAction);
    if (status.ok()) status = Await(kAction, deadline, [] { return true; });
    if (!status.ok() && comm_ != nullptr) Release(nccl_.comm_abort);
    return status;
  }

  absl::Status AllToAll(std::span<const Transfer> by_rank, internal::StreamHandle stream,
                        Deadline deadline) override {
    HOTROW_CHECK(comm_ != nullptr);
    const std::string peers = PeersOf(by_rank, rank_);
    if (peers.empty()) return absl::OkStatus();
    const ScopedDevice device(ordinal_);
    absl::Status status = device.status();
    if (status.ok()) status = gpu_->arrays_ready.Record(static_cast<cudaStream_t>(stream));
    if (status.ok()) status = gpu_->arrays_ready.Wait(deadline);
    if (status.ok()) status = Exchange(by_rank, "exchange data with " + peers, deadline);
    if (!status.ok()) Abort();
    return status;
  }

 private:
  struct Resources {
    Stream stream;
    Event done;
    Event arrays_ready;
  };

  absl::Status Exchange(std::span<const Transfer> by_rank, std::string_view action,
                        Deadline deadline) {
    cudaStream_t stream = gpu_->stream.get();
    HOTROW_RETURN_IF_ERROR(NcclStatus(nccl_, nccl_.group_start(), action));
    absl::Status status;
    for (uint32_t peer = 0; peer < by_rank.size() && status.ok(); ++peer) {
      if (peer == rank_) continue;
      // To NCCL a count of 0 is an operation like any other, so both sides leave it out.
      const auto& [from, send_bytes, to, receive_bytes] = by_rank[peer];
      if (send_bytes != 0) {
        status = NcclStatus(nccl_, nccl_.send(from, send_bytes, Nccl::kUint8, peer, comm_, stream),
                            action);
      }
      if (receive_bytes != 0 && status.ok()) {
        status = NcclStatus(nccl_, nccl_.recv(to, receive_bytes, Nccl::kUint8, peer, comm_, stream),
                            action);
      }
    }
    status.Update(NcclStatus(nccl_, nccl_.group_end(), action));
    HOTROW_RETURN_IF_ERROR(status);

    // The group is on the stream only when the communicator is no longer busy.
    HOTROW_RETURN_IF_ERROR(Await(action, deadline, [] { return true; }));
    HOTROW_RETURN_IF_ERROR(gpu_->done.Record(stream));
    HOTROW_RETURN_IF_ERROR(Await(action, deadline, [&] { return !gpu_->done.pending(); }));
    return gpu_->done.Wait(deadline);  // For the GPU's own error, if that is why it ended.
  }

  // Waits until the communicator is not busy and `done` holds, or it has failed.
  absl::Status Await(std::string_view action, Deadline deadline, absl::FunctionRef<bool()> done) {
    Nccl::Result state = Nccl::kInProgress;
    const bool ended = PollUntil(deadline, [&] {
      // Asked first, as a kernel that gives up ends like one that has finished.
      const bool is_done = done();
      const Nccl::Result asked = nccl_.comm_get_async_error(comm_, &state);
      if (asked != Nccl::kSuccess) state = asked;
      return state == Nccl::kSuccess ? is_done : state != Nccl::kInProgress;
    });
    if (ended) return NcclStatus(nccl_, state, action);
    return Error(absl::StatusCode::kDeadlineExceeded,
                 "NCCL could not {} in time; a rank may have died or stalled", action);
  }

  void Abort() {
    const InterruptScope uninterrupted(nullptr);
    Release(nccl_.comm_abort);
    const Deadline deadline = Deadline::After(kAbortTime);
    // Until the abort is over, NCCL may yet put a group on the stream.
    deadline.Await(released_);
    if (gpu_->done.Record(gpu_->stream.get()).ok()) gpu_->done.Wait(deadline).IgnoreError();
  }

  // On another thread, as both ways to end a communicator may wait for the other ranks of the host.
  void Release(Nccl::Result (*end)(Nccl::Comm*)) {
    std::packaged_task<void()> task(
        [end, comm = std::exchange(comm_, nullptr), ordinal = ordinal_] {
          cudaSetDevice(ordinal);
          const ScopedDevice beside_captures(ordinal);
          end(comm);
        });
    released_ = task.get_future();
    releaser_ = std::thread(std::move(task));
  }

  const Nccl nccl_;
  const int ordinal_;
  const uint32_t rank_;
  OnGpu<Resources> gpu_;
  Nccl::Comm* comm_ = nullptr;
  std::future<void> released_;
  std::thread releaser_;
};

// What this rank brings to the meeting.
absl::StatusOr<std::string> Offer(const absl::StatusOr<Nccl>& nccl, uint32_t rank) {
  HOTROW_RETURN_IF_ERROR(nccl.status());
  std::string offer(1, kReady);
  if (rank != 0) return offer;
  Nccl::UniqueId id = {};
  HOTROW_RETURN_IF_ERROR(NcclStatus(*nccl, nccl->get_unique_id(&id), "listen for the other ranks"));
  return offer.append(id.bytes, sizeof id.bytes);
}

absl::StatusOr<Nccl::UniqueId> IdAmong(std::span<const std::string> offers) {
  Nccl::UniqueId id = {};
  for (size_t rank = 0; rank < offers.size(); ++rank) {
    const std::string& offer = offers[rank];
    if (offer.starts_with(kFailed)) {
      return Error(absl::StatusCode::kFailedPrecondition, "rank {}: {}", rank, offer.substr(1));
    }
    if (!offer.starts_with(kReady) || offer.size() != 1 + (rank == 0 ? sizeof id.bytes : 0)) {
      return Error(absl::StatusCode::kFailedPrecondition,
                   "rank {} does not use NCCL; either all ranks or none must train on a GPU", rank);
    }
  }
  std::memcpy(id.bytes, &offers[0][1], sizeof id.bytes);
  return id;
}

}  // namespace

absl::StatusOr<std::unique_ptr<internal::Communicator>> ConnectNccl(
    int ordinal, const internal::Rendezvous& rendezvous, Deadline deadline) {
  const ScopedDevice device(ordinal);
  absl::StatusOr<Nccl> nccl = device.status().ok() ? LoadNccl() : device.status();
  const absl::StatusOr<std::string> offer = Offer(nccl, rendezvous.rank);
  const auto offers =
      rendezvous.meet(offer.ok() ? *offer : kFailed + std::string(Message(offer.status())));
  HOTROW_RETURN_IF_ERROR(offer.status());
  HOTROW_RETURN_IF_ERROR(offers.status());
  HOTROW_ASSIGN_OR_RETURN(const Nccl::UniqueId id, IdAmong(*offers));
  auto communicator =
      std::make_unique<NcclCommunicator>(*std::move(nccl), ordinal, rendezvous.rank);
  HOTROW_RETURN_IF_ERROR(communicator->Open(id, rendezvous.world_size, deadline));
  return communicator;
}

}  // namespace hotrow::gpu::train
