#ifndef HOTROW_TESTS_CUDA_DEVICE_DRIVER_H_
#define HOTROW_TESTS_CUDA_DEVICE_DRIVER_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "client/cache/cache_device.h"
#include "tests/cuda/checked_rows.h"

namespace hotrow::test {

// Works a CacheDevice with checked rows, in place of a WorkerCache and a store. An error throws,
// which fails the test. As thread-safe as the device.
class DeviceDriver {
 public:
  // The version of the rows that a lookup's misses are given.
  static constexpr int kFetched = 60000;

  struct Result {
    std::vector<int> versions;
    uint64_t misses = 0;
    uint64_t stale = 0;
    std::vector<std::vector<Key>> fetches;
  };

  DeviceDriver(absl::StatusOr<std::unique_ptr<internal::CacheDevice>> device,
               std::vector<uint32_t> dims);

  internal::CacheDevice& device() { return *device_; }
  CheckedRows rows_of(uint32_t table) const { return {table, dims_[table]}; }

  // A lookup of one table, whose keys and rows may be anywhere.
  struct Request {
    uint32_t table = 0;
    std::span<const Key> keys;
    float* rows = nullptr;
    void* stream = nullptr;
    StampFloor floor;
    Deadline deadline = Deadline::After(std::chrono::seconds(60));
  };

  // These leave `versions` empty.
  absl::StatusOr<Result> Run(const Request& request);
  absl::StatusOr<Result> Run(const Request& request, internal::CacheDevice::Fetch fetch);
  Result Lookup(uint32_t table, std::span<const Key> keys, const StampFloor& floor = {});

  using Demand = internal::CacheDevice::Demand;
  void Offer(uint32_t table, std::span<const Key> keys, int version, uint64_t stamp = 0,
             Demand demand = Demand::Missed());
  // Offer, and wait until it is published.
  void Admit(uint32_t table, std::span<const Key> keys, int version, uint64_t stamp = 0);

  // Looks keys up in batches, checks the rows and admits the misses. Returns the share of hits.
  double ReadThrough(uint32_t table, std::span<const Key> keys, size_t batch = 256);

 private:
  std::unique_ptr<internal::CacheDevice> device_;
  std::vector<uint32_t> dims_;
  uint64_t admits_ = 0;
};

}  // namespace hotrow::test

#endif  // HOTROW_TESTS_CUDA_DEVICE_DRIVER_H_
