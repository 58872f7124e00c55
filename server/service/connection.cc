#include "server/service/connection.h"

#include <thrift/TApplicationException.h>

#include "common/logging.h"
#include "server/service/peer_conversions.h"
#include "wire/Peer.h"

namespace hotrow::service {
namespace {

using apache::thrift::TApplicationException;
using apache::thrift::protocol::TProtocolException;
using apache::thrift::transport::TTransportException;

// How long a client may take over sending one frame, or taking one, while it holds memory.
constexpr auto kFrameTimeout = std::chrono::seconds(10);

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
  PeerHandler(cluster::ClusterEngine* node, const WorkQueue& queue) : node_(node), queue_(queue) {}

  void peerCall(wire::peer::Reply& reply, const wire::peer::Request& request) override {
    absl::StatusOr<cluster::Reply> answer = Answer(request);
    if (!answer.ok()) throw wire::ToWire(answer.status());
    auto* const survey = std::get_if<cluster::SurveyReply>(&answer->body);
    if (survey != nullptr && survey->store) queue_.AddCountsTo(survey->store->overload);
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
};

// Answers the call whose frame has begun with `reason`, and spends no memory on its arguments.
void Refuse(const wire::Channel& channel, const absl::Status& reason) {
  namespace protocol = apache::thrift::protocol;
  std::string method;
  protocol::TMessageType type{};
  int32_t sequence = 0;
  channel.protocol->readMessageBegin(method, type, sequence);
  channel.socket->SkipFrame();
  // In every method's result, the failure is field 1.
  channel.protocol->writeMessageBegin(method, protocol::T_REPLY, sequence);
  channel.protocol->writeFieldBegin("failure", protocol::T_STRUCT, 1);
  wire::ToWire(reason).write(channel.protocol.get());
  channel.protocol->writeFieldStop();
  channel.socket->flush();
}

MemoryGate& FrameGateOf(std::string_view method, Gates& gates) {
  if (method == "peerCall") return gates.peer_frames;
  if (method == "pollChanges") return gates.poll_frames;
  if (method == "extendLease" || method == "askMeeting") return gates.job_frames;
  return method == "readRows" ? gates.read_frames : gates.frames;
}

void ServeCalls(const wire::Channel& channel, const Served& served) {
  Gates& gates = served.gates;
  const auto handler = std::make_shared<Handler>(served.engine, served.node, gates);
  wire::HotrowProcessor for_clients(handler);
  wire::peer::PeerProcessor for_peers(std::make_shared<PeerHandler>(served.node, gates.queue));
  for_clients.setEventHandler(std::make_shared<ReplyClock>(*channel.socket));
  for_peers.setEventHandler(for_clients.getEventHandler());
  while (!served.stopping && channel.socket->AwaitFrame()) {
    const Deadline::Clock::time_point arrived = Deadline::Clock::now();
    channel.socket->set_deadline(Deadline::After(kFrameTimeout));
    const size_t bytes = channel.BeginFrame();
    const std::string method = channel.socket->PeekMethod();
    const bool from_peer = method == "peerCall";
    if (!from_peer && !served.refusal.empty()) {
      gates.queue.CountRefused();
      TurnAway(channel, served.refusal);
      return channel.socket->Linger();
    }
    std::optional<WorkQueue::Ticket> ticket;
    if (const std::optional<Work> work = WorkOf(method)) {
      absl::StatusOr<WorkQueue::Ticket> place = gates.queue.Join(*work);
      if (!place.ok()) {
        Refuse(channel, place.status());
        continue;
      }
      ticket.emplace(*std::move(place));
    }
    const auto pass = FrameGateOf(method, gates).Enter(bytes, Deadline::After(3 * kFrameTimeout));
    if (!pass) {
      gates.queue.CountRefused();
      TurnAway(channel, "the server is too busy to read the request");
      return;
    }
    channel.socket->set_deadline(Deadline::After(kFrameTimeout));
    handler->BeginCall(arrived, std::move(ticket));
    apache::thrift::TProcessor& processor =
        from_peer ? static_cast<apache::thrift::TProcessor&>(for_peers) : for_clients;
    if (!processor.process(channel.protocol, channel.protocol, nullptr)) {
      throw TProtocolException(TProtocolException::INVALID_DATA, "the message is not a call");
    }
    handler->EndCall();
  }
}

}  // namespace

void ServeConnection(const wire::Channel& channel, const Served& served) {
  try {
    ServeCalls(channel, served);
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
