#ifndef HOTROW_CLIENT_CUDA_TRAIN_NCCL_COMMUNICATOR_H_
#define HOTROW_CLIENT_CUDA_TRAIN_NCCL_COMMUNICATOR_H_

#include <memory>

#include "client/train/communicator.h"

namespace hotrow::gpu::train {

// Connects the ranks, for arrays in the memory of GPU `ordinal`. A rank that has no NCCL fails the
// call on all of them.
absl::StatusOr<std::unique_ptr<internal::Communicator>> ConnectNccl(
    int ordinal, const internal::Rendezvous& rendezvous, Deadline deadline);

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_NCCL_COMMUNICATOR_H_
