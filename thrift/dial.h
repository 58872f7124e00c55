#ifndef HOTROW_THRIFT_DIAL_H_
#define HOTROW_THRIFT_DIAL_H_

#include <string>

#include "absl/status/statusor.h"
#include "common/address.h"
#include "thrift/framed_socket.h"
#include "wire/hotrow_types.h"

namespace hotrow::wire {

// How a client, or a node, proves itself to servers and checks them.
struct Credentials {
  TlsContext::Ptr tls;  // Null: no TLS.
  std::string token;    // Empty: none.
  // If given, each new connection takes the token from here, as long as the file has one.
  std::string token_file;
};

// A connection that is ready for calls. Fails with Unavailable if another try may do better. Sets
// `reached` if something listens there.
absl::StatusOr<Channel> Dial(const Address& address, const Credentials& credentials,
                             Deadline deadline, bool* reached = nullptr);

// The first argument of a call that is sent now.
Call CallWithin(Deadline deadline);

// As FromWire, with a message that is safe on a terminal.
absl::Status StatusOfFailure(Failure failure);

}  // namespace hotrow::wire

#endif  // HOTROW_THRIFT_DIAL_H_
