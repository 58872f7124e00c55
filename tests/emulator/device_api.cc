// The runtime's calls about GPUs and errors.

#include <cuda_runtime_api.h>

#include "tests/emulator/fault.h"
#include "tests/emulator/machine.h"

using hotrow::emulator::Call;

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaSuccess:
      return "no error";
    case cudaErrorMemoryAllocation:
      return "out of memory";
    case cudaErrorInvalidResourceHandle:
      return "invalid resource handle";
    case cudaErrorLaunchFailure:
      return "unspecified launch failure";
    case cudaErrorStreamCaptureUnsupported:
      return "operation not permitted when stream is capturing";
    default:
      return "an error of the emulated runtime";
  }
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = Call()->hardware.driver_version;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  const Call call;
  if (call->hardware.driver_version < CUDART_VERSION) {
    return Call::Fail(cudaErrorInsufficientDriver);
  }
  if (call->hardware.gpus == 0) return Call::Fail(cudaErrorNoDevice);
  *count = call->hardware.gpus;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* ordinal) {
  *ordinal = Call::device();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int ordinal) {
  if (ordinal < 0 || ordinal >= Call()->hardware.gpus) return Call::Fail(cudaErrorInvalidDevice);
  Call::device() = ordinal;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int ordinal) {
  const hotrow::emulator::Hardware hardware = Call()->hardware;
  if (ordinal < 0 || ordinal >= hardware.gpus) return Call::Fail(cudaErrorInvalidDevice);
  *properties = {"emulator", hardware.memory_bytes, hardware.compute_capability / 10,
                 hardware.compute_capability % 10};
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int ordinal) {
  cudaDeviceProp properties = {};
  const cudaError_t error = cudaGetDeviceProperties(&properties, ordinal);
  *value = attribute == cudaDevAttrComputeCapabilityMajor ? properties.major : properties.minor;
  if (attribute == cudaDevAttrMultiProcessorCount) *value = 1;  // So small work fills it.
  return error;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  *lowest = *highest = 0;  // Priorities are hints, so no schedule is ruled out.
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* /*attributes*/, const void* kernel) {
  const Call call;
  if (call->hardware.compute_capability < 75) return Call::Fail(cudaErrorNoKernelImageForDevice);
  call->loaded_kernels[Call::device()].insert(kernel);
  return cudaSuccess;
}

void hotrow::emulator::RequireLoaded(const void* kernel) {
  if (!Call()->loaded_kernels[Call::device()].contains(kernel)) {
    Fault("a kernel was launched that had not been preloaded");
  }
}
