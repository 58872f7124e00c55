#include "thrift/dial.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "common/endpoint.h"
#include "common/net/tokens.h"
#include "thrift/conversions.h"
#include "wire/Hotrow.h"

namespace hotrow::wire {
namespace {

absl::Status SignIn(const Channel& channel, const std::string& token, Deadline deadline) {
  try {
    channel.socket->set_deadline(deadline);
    HotrowClient client(channel.protocol);
    client.send_signIn(CallWithin(deadline), token);
    channel.BeginFrame();
    client.recv_signIn();
    return absl::OkStatus();
  } catch (const Failure& failure) {
    return StatusOfFailure(failure);
  } catch (const std::exception& error) {
    return absl::UnavailableError(Quote(error.what()));
  }
}

absl::Status ShowToken(const Channel& channel, const Credentials& credentials, Deadline deadline) {
  // Without TLS, the token is kept off the network unless the server needs it that way.
  if (credentials.tls == nullptr) {
    absl::Status status = SignIn(channel, "", deadline);
    if (!absl::IsUnauthenticated(status)) return status;
  }
  if (!credentials.token_file.empty()) {
    const auto tokens = ReadTokenFile(credentials.token_file);
    if (tokens.ok()) return SignIn(channel, tokens->front(), deadline);
  }
  return SignIn(channel, credentials.token, deadline);
}

}  // namespace

absl::StatusOr<Channel> Dial(const Address& address, const Credentials& credentials,
                             Deadline deadline, bool* reached) {
  HOTROW_ASSIGN_OR_RETURN(UniqueFd fd, ConnectTo(address, deadline));
  if (reached != nullptr) *reached = true;
  Channel channel(std::move(fd));
  if (credentials.tls != nullptr) {
    const absl::Status status =
        channel.socket->stream().ConnectTls(*credentials.tls, address.host, deadline);
    if (!status.ok()) {
      return Error(status.code(), "server {} {}", address.ToString(), Message(status));
    }
  }
  if (credentials.token.empty()) return channel;
  const absl::Status status = ShowToken(channel, credentials, deadline);
  if (!status.ok()) return Annotate(status, "server " + address.ToString());
  return channel;
}

Call CallWithin(Deadline deadline) {
  // The server gives up a little sooner, so that its word on what happened arrives in time.
  const int remaining_ms = deadline.remaining_ms();
  Call call;
  call.protocol = kProtocolVersion;
  call.timeout_ms = std::max(1, remaining_ms - std::min(remaining_ms / 16, 250));
  return call;
}

absl::Status StatusOfFailure(Failure failure) {
  if (std::any_of(failure.message.begin(), failure.message.end(), absl::ascii_iscntrl)) {
    failure.message = Quote(failure.message);
  }
  return FromWire(failure);
}

}  // namespace hotrow::wire
