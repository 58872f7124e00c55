#include "client/cuda/choose_gpu.h"

#include <string>

#include "client/cuda/runtime.h"
#include "common/status.h"

namespace hotrow::gpu {
namespace {

std::string CudaVersion(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

absl::StatusOr<int> CountGpus() {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaSuccess && count > 0) return count;
  cudaGetLastError();

  // A missing driver and an old one give the same error, but the former has version 0.
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (error == cudaErrorStubLibrary || (error == cudaErrorInsufficientDriver && driver == 0)) {
    return absl::NotFoundError("no GPU was found: this machine has no NVIDIA driver");
  }
  if (error == cudaSuccess || error == cudaErrorNoDevice) {
    return absl::NotFoundError(
        "no GPU was found: the NVIDIA driver sees none, or CUDA_VISIBLE_DEVICES hides them");
  }
  if (error == cudaErrorInsufficientDriver) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "the NVIDIA driver supports CUDA {}, but hotrow was built with CUDA {}; update "
                 "the driver or build with an older toolkit",
                 CudaVersion(driver), CudaVersion(CUDART_VERSION));
  }
  return Error(absl::StatusCode::kFailedPrecondition, "the NVIDIA driver did not start: {}",
               cudaGetErrorString(error));
}

}  // namespace

absl::StatusOr<int> ChooseGpu(int ordinal) {
  HOTROW_ASSIGN_OR_RETURN(const int count, CountGpus());
  if (ordinal >= count) {
    return Invalid("there is no cuda:{}; the last GPU is cuda:{}", ordinal, count - 1);
  }
  if (ordinal < 0) {
    HOTROW_RETURN_IF_ERROR(CudaStatus(cudaGetDevice(&ordinal), "tell the current GPU"));
  }
  return ordinal;
}

absl::Status PreloadStatus(cudaError_t error, int ordinal) {
  if (error != cudaErrorNoKernelImageForDevice && error != cudaErrorInvalidDeviceFunction) {
    return CudaStatus(error, "load the cache's kernels");
  }
  cudaGetLastError();
  int major = 0;
  int minor = 0;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, ordinal);
  cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, ordinal);
  return Error(absl::StatusCode::kFailedPrecondition,
               "this build has no code for compute capability {}.{}; hotrow needs 7.5 or later, "
               "and CMAKE_CUDA_ARCHITECTURES, if set, must name it",
               major, minor);
}

}  // namespace hotrow::gpu
