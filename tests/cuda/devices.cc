#include "tests/cuda/devices.h"

#include <cstdlib>

#include "hotrow/size.h"

namespace hotrow::test {

#ifdef HOTROW_EMULATED_CUDA
std::vector<std::string> AllDevices() { return {"emulated"}; }
std::vector<std::string> GpuDevices() { return {"emulated"}; }
#else
std::vector<std::string> AllDevices() { return {"cpu", "gpu"}; }
std::vector<std::string> GpuDevices() { return {"gpu"}; }
#endif

void DeviceTest::SetUp() {
  if (GetParam() != "gpu") return;
  static const absl::Status status = OpenDevice({.tables = {1}, .size_bytes = kMiB}).status();
  if (status.ok()) return;
  if (std::getenv("HOTROW_REQUIRE_GPU") != nullptr) FAIL() << status;
  GTEST_SKIP() << status.message();
}

absl::StatusOr<std::unique_ptr<internal::CacheDevice>> DeviceTest::OpenDevice(
    const internal::CacheDeviceOptions& options) {
  return on_cpu() ? internal::OpenCpuDevice(options) : internal::OpenCudaDevice(-1, options);
}

int DeviceTest::Rounds(int count) {
#ifdef __SANITIZE_THREAD__
  return count;
#else
  const bool slow = GetParam() == "emulated" || std::getenv("HOTROW_SHORT_TESTS") != nullptr;
  return slow ? count : 10 * count;
#endif
}

}  // namespace hotrow::test
