#ifndef HOTROW_CLIENT_CUDA_CHOOSE_GPU_H_
#define HOTROW_CLIENT_CUDA_CHOOSE_GPU_H_

#include <cuda_runtime_api.h>

#include "absl/status/statusor.h"

namespace hotrow::gpu {

// `ordinal` if there is such a GPU, or for -1 the calling thread's current one. NotFound means that
// the machine has none.
absl::StatusOr<int> ChooseGpu(int ordinal);

// The result of loading kernels on a GPU, which tells whether this build has code for it.
absl::Status PreloadStatus(cudaError_t error, int ordinal);

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_CHOOSE_GPU_H_
