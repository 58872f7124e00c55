// The seam to NCCL: the part of its binary interface that we use, declared here so that the build
// needs no nccl.h. The test emulator has its own implementation.

#ifndef HOTROW_CLIENT_CUDA_TRAIN_NCCL_API_H_
#define HOTROW_CLIENT_CUDA_TRAIN_NCCL_API_H_

#include <climits>
#include <cstddef>
#include <string>

#include "absl/status/statusor.h"

namespace hotrow::gpu::train {

struct Nccl {
  // 2.14 brought communicators that do not block.
  static constexpr int kLeastVersion = 21400;

  using Result = int;
  static constexpr Result kSuccess = 0;
  static constexpr Result kRemoteError = 6;
  static constexpr Result kInProgress = 7;
  static constexpr int kUint8 = 1;

  struct Comm;

  struct UniqueId {
    char bytes[128];
  };

  // As in 2.14. Later versions go by `size` and `version`, and take their defaults for the rest.
  struct Config {
    size_t size = sizeof(Config);
    unsigned magic = 0xcafebeef;
    unsigned version = kLeastVersion;
    int blocking = 0;
    int next_field = INT_MIN;  // What would be padding says "not set".
  };

  std::string library;  // Where the functions are from.
  Result (*get_unique_id)(UniqueId* id);
  Result (*comm_init_rank_config)(Comm** comm, int ranks, UniqueId id, int rank, Config* config);
  Result (*comm_get_async_error)(Comm* comm, Result* state);
  Result (*comm_destroy)(Comm* comm);
  Result (*comm_abort)(Comm* comm);
  Result (*group_start)();
  Result (*group_end)();
  Result (*send)(const void* from, size_t count, int type, int peer, Comm* comm, void* stream);
  Result (*recv)(void* to, size_t count, int type, int peer, Comm* comm, void* stream);
  const char* (*get_error_string)(Result result);
  const char* (*get_last_error)(Comm* comm);
};

// Takes the NCCL that the process has loaded, such as PyTorch's, and only if there is none loads
// libnccl.so.2. Either stays loaded. Thread-safe.
absl::StatusOr<Nccl> LoadNccl();

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_NCCL_API_H_
