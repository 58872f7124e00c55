#include "tests/cuda/device_driver.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <thread>
#include <utility>

#include "common/status_macros.h"

namespace hotrow::test {
namespace {

void ThrowIfError(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

}  // namespace

DeviceDriver::DeviceDriver(absl::StatusOr<std::unique_ptr<internal::CacheDevice>> device,
                           std::vector<uint32_t> dims)
    : dims_(std::move(dims)) {
  ThrowIfError(device.status());
  device_ = *std::move(device);
}

absl::StatusOr<DeviceDriver::Result> DeviceDriver::Run(const Request& request) {
  std::vector<std::vector<Key>> fetches;
  absl::StatusOr<Result> result = Run(request, [&](std::span<const internal::RowBatch> batches) {
    const std::vector<float> fetched = rows_of(request.table).Make(batches[0].keys, kFetched);
    if (fetched.size() != batches[0].rows.size())
      return absl::InternalError("a fetch of the wrong size");
    std::ranges::copy(fetched, batches[0].rows.begin());
    fetches.emplace_back(batches[0].keys.begin(), batches[0].keys.end());
    return absl::OkStatus();
  });
  if (result.ok()) result->fetches = std::move(fetches);
  return result;
}

absl::StatusOr<DeviceDriver::Result> DeviceDriver::Run(const Request& request,
                                                       internal::CacheDevice::Fetch fetch) {
  const internal::CacheDevice::Part part = {
      {"t", request.keys, {request.rows, request.keys.size() * dims_[request.table]}},
      request.table,
      request.floor};
  HOTROW_ASSIGN_OR_RETURN(
      const internal::LookupCounts counts,
      device_->Lookup({.parts = {&part, 1}, .stream = request.stream, .deadline = request.deadline},
                      fetch));
  return Result{.misses = counts.misses, .stale = counts.stale};
}

DeviceDriver::Result DeviceDriver::Lookup(uint32_t table, std::span<const Key> keys,
                                          const StampFloor& floor) {
  std::vector<float> rows(keys.size() * dims_[table], NAN);
  absl::StatusOr<Result> result = Run({table, keys, rows.data(), nullptr, floor});
  ThrowIfError(result.status());
  result->versions = rows_of(table).Versions(keys, rows);
  return *std::move(result);
}

void DeviceDriver::Offer(uint32_t table, std::span<const Key> keys, int version, uint64_t stamp,
                         Demand demand) {
  std::vector<float> rows = rows_of(table).Make(keys, version);
  std::vector<uint8_t> found(keys.size(), 1);
  const internal::RowBatch batch = {table, keys, rows, found};
  ThrowIfError(device_->Admit(++admits_, {&batch, 1}, stamp, demand));
}

void DeviceDriver::Admit(uint32_t table, std::span<const Key> keys, int version, uint64_t stamp) {
  Offer(table, keys, version, stamp);
  const Deadline deadline = Deadline::After(std::chrono::seconds(60));
  while (device_->published() < admits_) {
    if (deadline.expired()) throw std::runtime_error("an Admit was never published");
    std::this_thread::yield();
  }
}

double DeviceDriver::ReadThrough(uint32_t table, std::span<const Key> keys, size_t batch) {
  uint64_t misses = 0;
  for (size_t first = 0; first < keys.size(); first += batch) {
    const Result result = Lookup(table, keys.subspan(first, std::min(batch, keys.size() - first)));
    if (std::ranges::count(result.versions, CheckedRows::kDamaged) > 0) {
      throw std::runtime_error("a lookup gave a wrong row");
    }
    misses += result.misses;
    for (const std::vector<Key>& missed : result.fetches) Admit(table, missed, kFetched);
  }
  return 1 - static_cast<double>(misses) / keys.size();
}

}  // namespace hotrow::test
