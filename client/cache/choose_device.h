#ifndef HOTROW_CLIENT_CACHE_CHOOSE_DEVICE_H_
#define HOTROW_CLIENT_CACHE_CHOOSE_DEVICE_H_

#include <memory>
#include <string>
#include <string_view>

#include "client/cache/cache_device.h"

namespace hotrow::internal {

struct DeviceChoice {
  bool on_gpu = false;
  std::string warning;  // Why "auto" passed over a GPU, if it did.
};

// Reads a device's `name`, and calls `open_gpu` if it asks for a GPU: with its number, or with
// `default_ordinal` if it has none. `open_gpu` fails as OpenCudaDevice does.
absl::StatusOr<DeviceChoice> ChooseGpuOrCpu(std::string_view name, int default_ordinal,
                                            absl::FunctionRef<absl::Status(int)> open_gpu);

struct ChosenDevice {
  std::unique_ptr<CacheDevice> device;
  std::string warning;
};

// Opens the device that CacheOptions::device names.
absl::StatusOr<ChosenDevice> ChooseDevice(std::string_view name, const CacheDeviceOptions& options);

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CACHE_CHOOSE_DEVICE_H_
