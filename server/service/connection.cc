#include "server/service/connection.h"

#include <thrift/TApplicationException.h>

#include "absl/cleanup/cleanup.h"
#include "common/logging.h"
#include "server/service/peer_conversions.h"
#include "server/service/service_status.h"
#include "wire/Peer.h"

namespace hotrow::service {
namespace {

using apache::thrift::TApplicationException;
using apache::thrift::protocol::TProtocolException;
using apache::thrift::transport::TTransportException;

// How long a client may take over sending one frame, or taking one, while it holds memory.
constexpr auto kFrameTimeout = std::chrono::seconds(10);

// How long a connection may keep a place that is for other nodes before it shows itself to be one.
constexpr auto kPeerGreetingTimeout = std::chrono::seconds(2);

void SendLastWords(const wire::Channel& channel, const TApplicationException& error) {
  try {
    channel.socket->DiscardOutput();
    channel.socket->set_deadline(Deadline::After(std::chrono::seconds(1)));
    channel.protocol->writeMessageBegin("", apache::thrift::protocol::T_EXCEPTION, 0);
    error.write(channel.protocol.get());
    channel.protocol->writeMessageEnd();
    channel.socket->flush();
  } catch (const TTransportException&) {
    return;  // Nobody is listening.
  }
}

// Starts the clock for a reply when the reply is ready, however long the call took.
class ReplyClock final : public apache::thrift::TProcessorEventHandler {
 public:
  explicit ReplyClock(wire::FramedSocket& socket) : socket_(socket) {}

  void preWrite(void* /*context*/, const char* /*method*/) override {
    socket_.set_deadline(Deadline::After(kFrameTimeout));
  }

 private:
  wire::FramedSocket& socket_;
};

class PeerHandler final : public wire::peer::PeerIf {
 public:
  explicit PeerHandler(const Served& served)
      : node_(served.node), queue_(served.gates.queue), guard_(served.guard) {}

  void peerCall(wire::peer::Reply& reply, const wire::peer::Request& request) override {
    absl::StatusOr<cluster::Reply> answer = Answer(request);
    if (!answer.ok()) throw wire::ToWire(answer.status());
    auto* const survey = std::get_if<cluster::SurveyReply>(&answer->body);
    if (survey != nullptr && survey->store) AddServiceStatus(queue_, guard_, *survey->store);
    reply = ToWire(*answer);
  }

 private:
  absl::StatusOr<cluster::Reply> Answer(const wire::peer::Request& request) const {
    if (node_ == nullptr) return absl::UnavailableError("this server is not in a cluster");
    HOTROW_ASSIGN_OR_RETURN(const cluster::Request checked, FromWire(request));
    return node_->Answer(checked);
  }

  cluster::ClusterEngine* const node_;
  const WorkQueue& queue_;
  const Guard* const guard_;
};

// Answers the call whose frame has begun with `reason`, and spends no memory on its arguments.
void Refuse(const wire::Channel& channel, const absl::Status& reason) {
  namespace protocol = apache::thrift::protocol;
  std::string method;
  protocol::TMessageType type{};
  int32_t sequence = 0;
  if (channel.socket->PeekMethod().empty()) {
    throw TProtocolException(TProtocolException::INVALID_DATA, "the message names no method");
  }
  channel.protocol->readMessageBegin(method, type, sequence);
  channel.socket->SkipFrame();
  // In every method's result, the failure is field 1.
  channel.protocol->writeMessageBegin(method, protocol::T_REPLY, sequence);
  channel.protocol->writeFieldBegin("failure", protocol::T_STRUCT, 1);
  wire::ToWire(reason).write(channel.protocol.get());
  channel.protocol->writeFieldStop();
  channel.socket->flush();
}

// False if the client may not go on.
bool StartTls(const wire::Channel& channel, Guard& guard, Deadline deadline) {
  const TlsContext::Ptr tls = guard.tls();
  if (tls == nullptr) return true;
  Stream& stream = channel.socket->stream();
  const absl::StatusOr<bool> speaks_tls = stream.PeerSpeaksTls(deadline);
  if (!speaks_tls.ok()) return false;
  if (*speaks_tls) {
    const absl::Status status = stream.AcceptTls(*tls, deadline);
    if (!status.ok() && !absl::IsUnavailable(status)) {
      guard.NoteDenial(Guard::Denial::kTls, stream.PeerHost(),
                       fmt::format("TLS: {}", Message(status)));
    }
    return status.ok();
  }
  guard.NoteDenial(Guard::Denial::kTls, stream.PeerHost(), "it does not use TLS");
  channel.socket->set_deadline(deadline);
  channel.BeginFrame();
  Refuse(channel,
         absl::FailedPreconditionError(
             "the server takes only TLS: set HOTROW_CA_FILE to the certificate of its CA"));
  channel.socket->Linger();
  return false;
}

// One connection's calls.
class Conversation {
 public:
  Conversation(const wire::Channel& channel, const Served& served)
      : channel_(channel), served_(served) {
    for_clients_.setEventHandler(std::make_shared<ReplyClock>(*channel.socket));
    for_peers_.setEventHandler(for_clients_.getEventHandler());
  }

  void Run() {
    bool must_be_peer = !served_.refusal.empty();
    const Deadline sign_in_by =
        Deadline::After(must_be_peer ? kPeerGreetingTimeout : kFrameTimeout);
    if (served_.guard != nullptr && !StartTls(channel_, *served_.guard, sign_in_by)) return;
    while (!served_.stopping) {
      const bool is_stranger = must_be_peer || access_.role() == Role::kNone;
      if (is_stranger && sign_in_by.expired()) return;
      if (!channel_.socket->AwaitFrame(is_stranger ? std::optional(sign_in_by) : std::nullopt))
        return;
      const Deadline::Clock::time_point arrived = Deadline::Clock::now();
      channel_.socket->set_deadline(Deadline::After(kFrameTimeout));
      const size_t bytes = channel_.BeginFrame();
      const Method& method = MethodNamed(channel_.socket->PeekMethod());
      const std::optional<absl::StatusCode> code = Answer(method, bytes, arrived);
      if (!code) return;
      if (IsFromPeer(method)) must_be_peer = false;
      if (served_.metrics == nullptr) continue;
      served_.metrics->Record(method, *code, Deadline::Clock::now() - arrived);
    }
  }

 private:
  static bool IsFromPeer(const Method& method) { return method.name == "peerCall"; }

  // Nothing if the connection is to end.
  std::optional<absl::StatusCode> Answer(const Method& method, size_t bytes,
                                         Deadline::Clock::time_point arrived) {
    constexpr size_t kLongestSignIn = 4096;
    Gates& gates = served_.gates;
    const bool from_peer = IsFromPeer(method);
    const bool signs_in = method.role == Role::kNone;
    if (signs_in && bytes > kLongestSignIn) return Refused(Invalid("the token is too long"));
    // Over a new connection the client may well have a new token.
    if (!access_.Renew()) return Dismissed("the connection's token has been withdrawn");
    if (const absl::Status allowed = access_.Require(method.role, method.action); !allowed.ok()) {
      return Refused(allowed);
    }
    if (!from_peer && !signs_in && !served_.refusal.empty()) {
      gates.queue.CountRefused();
      return Dismissed(served_.refusal);
    }
    std::optional<WorkQueue::Ticket> ticket;
    if (method.work) {
      absl::StatusOr<WorkQueue::Ticket> place = gates.queue.Join(*method.work);
      if (!place.ok()) return Refused(place.status());
      ticket.emplace(*std::move(place));
    }
    const auto pass = (gates.*method.frames).Enter(bytes, Deadline::After(3 * kFrameTimeout));
    if (!pass) {
      gates.queue.CountRefused();
      TurnAway(channel_, "the server is too busy to read the request");
      return std::nullopt;
    }
    channel_.socket->set_deadline(Deadline::After(kFrameTimeout));
    if (!from_peer) GiveUpOnSilenceInACrowd(arrived);
    const absl::Cleanup patience = [this] { channel_.socket->set_gives_up(nullptr); };
    handler_->BeginCall(arrived, std::move(ticket));
    apache::thrift::TProcessor& processor =
        from_peer ? static_cast<apache::thrift::TProcessor&>(for_peers_) : for_clients_;
    if (!processor.process(channel_.protocol, channel_.protocol, nullptr)) {
      throw TProtocolException(TProtocolException::INVALID_DATA, "the message is not a call");
    }
    return handler_->EndCall();
  }

  // Clients that stalled while they waited at a gate are dropped one soon after the other. The
  // pause is for a sender that was held up only because nobody read its bytes.
  void GiveUpOnSilenceInACrowd(Deadline::Clock::time_point arrived) const {
    constexpr int kPauseMs = 50;
    channel_.socket->set_gives_up(
        [this, arrived] {
          // The kernel times the silence, and knows nothing of a test's clock.
          return Deadline::Clock::now() - arrived >= served_.gates.max_silence &&
                 channel_.socket->stream().Silence() >= served_.gates.max_silence &&
                 served_.gates.IsCrowded();
        },
        kPauseMs);
  }

  absl::StatusCode Refused(const absl::Status& reason) const {
    Refuse(channel_, reason);
    return reason.code();
  }

  std::nullopt_t Dismissed(const std::string& reason) const {
    TurnAway(channel_, reason);
    channel_.socket->Linger();
    return std::nullopt;
  }

  const wire::Channel& channel_;
  const Served& served_;
  Access access_{served_.guard, channel_.socket->stream()};
  const std::shared_ptr<Handler> handler_ =
      std::make_shared<Handler>(served_.engine, served_.node, served_.gates, access_);
  wire::HotrowProcessor for_clients_{handler_};
  wire::peer::PeerProcessor for_peers_{std::make_shared<PeerHandler>(served_)};
};

}  // namespace

void ServeConnection(const wire::Channel& channel, const Served& served) {
  try {
    Conversation(channel, served).Run();
  } catch (const TTransportException&) {
    return;  // Clients come and go.
  } catch (const std::exception& error) {
    const std::string reason = fmt::format("malformed request: {}", error.what());
    LogWarning("closing a connection: " + Quote(reason));
    SendLastWords(channel, {TApplicationException::PROTOCOL_ERROR, reason});
    channel.socket->Linger();
  }
}

void TurnAway(const wire::Channel& channel, const std::string& reason) {
  SendLastWords(channel, {TApplicationException::INTERNAL_ERROR, reason});
}

}  // namespace hotrow::service
