#include "client/remote/exchange.h"

#include <thrift/TApplicationException.h>

#include "thrift/conversions.h"

namespace hotrow::internal {
namespace {

using apache::thrift::TApplicationException;
using apache::thrift::transport::TTransportException;

}  // namespace

void Exchange::Send(SendRequest send, Deadline connect_by, std::function<bool()> gives_up) {
  absl::StatusOr<std::unique_ptr<Connection>> connection =
      pool_.Take(connect_by, hung_up_, connected_);
  if (!connection.ok()) {
    status_ = connection.status();
    denied_ = !absl::IsUnavailable(status_);
    pool_.Suspect();
    return;
  }
  connected_ = true;
  connection_ = *std::move(connection);
  connection_->channel.socket->set_deadline(deadline_);
  connection_->channel.socket->set_gives_up(std::move(gives_up));
  Catching([&] {
    send(connection_->client, wire::CallWithin(deadline_));
    in_doubt_ = true;
  });
}

void Exchange::Receive(ReceiveReply receive) {
  if (connection_ == nullptr) return;
  Catching([&] {
    connection_->channel.BeginFrame();
    receive(connection_->client);
    in_doubt_ = false;
    EndAnswered(absl::OkStatus());
  });
}

void Exchange::Catching(absl::FunctionRef<void()> step) {
  try {
    step();
  } catch (const wire::Failure& failure) {
    in_doubt_ = failure.outcome_unknown;
    wire::Failure named = failure;
    if (named.overloaded) named.message.insert(0, pool_.address() + ": ");
    EndAnswered(wire::StatusOfFailure(std::move(named)));
  } catch (const TTransportException& error) {
    EndUnanswered(absl::StatusCode::kUnavailable, error.what());
  } catch (const TApplicationException& error) {
    // A server sends these three before it acts on a request.
    const bool busy = error.getType() == TApplicationException::INTERNAL_ERROR;
    if (busy || error.getType() == TApplicationException::PROTOCOL_ERROR ||
        error.getType() == TApplicationException::UNKNOWN_METHOD) {
      in_doubt_ = false;
    }
    EndUnanswered(busy ? absl::StatusCode::kUnavailable : absl::StatusCode::kInternal,
                  Quote(error.what()));
  } catch (const std::exception& error) {
    EndUnanswered(absl::StatusCode::kInternal, fmt::format("malformed reply: {}", error.what()));
  }
}

void Exchange::EndAnswered(absl::Status status) {
  status_ = std::move(status);
  answered_ = true;
  connection_->channel.socket->set_gives_up(nullptr);
  pool_.Return(std::move(connection_));
}

void Exchange::EndUnanswered(absl::StatusCode code, std::string_view what) {
  status_ = Error(code, "server {}: {}", pool_.address(), what);
  connection_.reset();
  pool_.Suspect();
}

}  // namespace hotrow::internal
