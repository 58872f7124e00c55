#include "server/service/peer_transport.h"

#include <map>

#include "common/logging.h"
#include "common/throttle.h"
#include "server/cluster/timing.h"
#include "server/service/peer_conversions.h"
#include "thrift/conversions.h"
#include "wire/Peer.h"

namespace hotrow::service {
namespace {

class PeerTransport final : public cluster::Transport {
 public:
  explicit PeerTransport(const Guard* guard) : guard_(guard) {}

  absl::StatusOr<cluster::Reply> Call(const std::string& address, const cluster::Request& request,
                                      cluster::Duration timeout,
                                      const std::function<bool()>& wanted) override {
    const Deadline deadline = Deadline::After(timeout);
    HOTROW_ASSIGN_OR_RETURN(wire::Channel channel,
                            Take(address, std::min(timeout, cluster::kPatience)));
    channel.socket->set_deadline(deadline);
    channel.socket->set_gives_up([&] { return !wanted(); });
    wire::peer::Reply reply;
    absl::Status status;
    try {
      wire::peer::PeerClient client(channel.protocol);
      client.send_peerCall(ToWire(request));
      channel.BeginFrame();
      client.recv_peerCall(reply);
    } catch (const wire::Failure& failure) {
      status = wire::FromWire(failure);
    } catch (const std::exception& error) {
      return Error(absl::StatusCode::kUnavailable, "node at {}: {}", Quote(address),
                   Quote(error.what()));
    }
    if (absl::IsUnauthenticated(status) || absl::IsPermissionDenied(status)) {
      return Denied(Annotate(status, "server " + address));
    }
    channel.socket->set_gives_up(nullptr);
    Return(address, std::move(channel));
    if (!status.ok()) return status;
    return FromWire(reply);
  }

 private:
  absl::StatusOr<wire::Channel> Take(const std::string& address, cluster::Duration timeout) {
    {
      const MutexLock lock(mutex_);
      for (auto idle = idle_.find(address); idle != idle_.end(); idle = idle_.find(address)) {
        wire::Channel channel = std::move(idle_.extract(idle).mapped());
        if (!channel.socket->IsStale()) return channel;
      }
    }
    HOTROW_ASSIGN_OR_RETURN(const Address parsed, Address::Parse(address));
    absl::StatusOr<wire::Channel> channel = wire::Dial(
        parsed, guard_ ? guard_->for_peers() : wire::Credentials(), Deadline::After(timeout));
    if (channel.ok() || absl::IsUnavailable(channel.status())) return channel;
    return Denied(channel.status());
  }

  // To the protocol such a node is only silent, so the cause is told here.
  absl::Status Denied(const absl::Status& cause) {
    const std::string text = fmt::format("{}{}", cluster::kDenialPrefix, Message(cause));
    if (warnings_.Admits()) {
      LogWarning(text + ". Nodes need the same --tls-ca, and each other's first admin token");
    }
    return absl::UnavailableError(text);
  }

  void Return(const std::string& address, wire::Channel channel) {
    constexpr size_t kMostIdle = 6;
    const MutexLock lock(mutex_);
    if (idle_.count(address) < kMostIdle) idle_.emplace(address, std::move(channel));
    if (!next_sweep_.expired()) return;
    // Nothing else would close the connections to a node that has left.
    std::erase_if(idle_, [](const auto& idle) { return idle.second.socket->IsStale(); });
    next_sweep_ = Deadline::After(std::chrono::minutes(1));
  }

  const Guard* const guard_;
  Throttle warnings_{std::chrono::seconds(10)};
  Mutex mutex_;
  std::multimap<std::string, wire::Channel> idle_ ABSL_GUARDED_BY(mutex_);
  Deadline next_sweep_ ABSL_GUARDED_BY(mutex_) = Deadline::After({});
};

}  // namespace

std::unique_ptr<cluster::Transport> MakePeerTransport(const Guard* guard) {
  return std::make_unique<PeerTransport>(guard);
}

}  // namespace hotrow::service
