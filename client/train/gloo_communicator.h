#ifndef HOTROW_CLIENT_TRAIN_GLOO_COMMUNICATOR_H_
#define HOTROW_CLIENT_TRAIN_GLOO_COMMUNICATOR_H_

#include <memory>

#include "client/train/communicator.h"

namespace hotrow::internal {

// Connects the ranks over TCP, for arrays in host memory.
absl::StatusOr<std::unique_ptr<Communicator>> ConnectGloo(const Rendezvous& rendezvous,
                                                          Deadline deadline);

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_GLOO_COMMUNICATOR_H_
