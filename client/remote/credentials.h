#ifndef HOTROW_CLIENT_REMOTE_CREDENTIALS_H_
#define HOTROW_CLIENT_REMOTE_CREDENTIALS_H_

#include "hotrow/store.h"
#include "thrift/dial.h"

namespace hotrow::internal {

// From the options, and for what they leave unset from the environment.
absl::StatusOr<wire::Credentials> CredentialsFor(const StoreOptions& options);

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_REMOTE_CREDENTIALS_H_
