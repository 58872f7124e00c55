#ifndef HOTROW_CLIENT_TRAIN_COMMUNICATOR_H_
#define HOTROW_CLIENT_TRAIN_COMMUNICATOR_H_

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/deadline.h"

namespace hotrow::internal {

// A cudaStream_t. On the CPU it means nothing, and work is done when the call that asks for it
// ends.
using StreamHandle = void*;

// What a rank sends to one other and receives from it, in host memory for Gloo and on the GPU
// for NCCL. Each count is the one that the other has for the opposite direction, and may be 0.
struct Transfer {
  const void* send = nullptr;
  size_t send_bytes = 0;
  void* receive = nullptr;
  size_t receive_bytes = 0;
};

// A link between a job's ranks: NCCL between GPUs, and Gloo between hosts. One thread at a time.
class Communicator {
 public:
  // Waits for no other rank. Those that wait for this one get an error.
  virtual ~Communicator() = default;

  // Carries out a transfer with each rank, after the work queued on `stream`, and returns when they
  // are complete. This rank's own entry is ignored, and a pair with nothing to move does not meet.
  //
  // An error names the other rank where that is known. After one, nothing touches the arrays any
  // more, and only the destructor may be called.
  virtual absl::Status AllToAll(std::span<const Transfer> by_rank, StreamHandle stream,
                                Deadline deadline) = 0;
};

// What it takes to connect the ranks, of which there are at least two.
struct Rendezvous {
  uint32_t rank = 0;
  uint32_t world_size = 0;
  std::string store_host;  // Of a server, by which to choose a network interface. May be empty.
  // Gives `mine` to every rank through the store, and returns what each gave, by rank.
  std::function<absl::StatusOr<std::vector<std::string>>(std::string_view mine)> meet;
  bool on_one_host = false;  // Whether all ranks share a loopback interface.
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_COMMUNICATOR_H_
