#include "client/cuda/geometry.h"

#include <algorithm>
#include <bit>

#include "client/cuda/layout.h"
#include "client/cuda/lookup_kernels.h"
#include "common/mapped_memory.h"
#include "common/status.h"
#include "hotrow/size.h"
#include "hotrow/table_spec.h"

namespace hotrow::gpu {
namespace {

static_assert(kMaxTables <= 1U << kTableBits);

// With the header, 30 bytes a row. Buckets are two thirds full, and 1% of keys find theirs full.
constexpr uint32_t kIndexBytesPerRow = 12;
constexpr uint32_t kGhostBytesPerRow = sizeof(uint16_t);

constexpr uint64_t kMinCacheBytes = 56 * kKiB;
constexpr uint64_t kMaxCacheBytes = uint64_t{kUnitBytes} << kSlotBits;
constexpr uint64_t kMaxPageUnits = kMiB / kUnitBytes;

absl::Status ValidateOptions(const internal::CacheDeviceOptions& options) {
  if (options.size_bytes < kMinCacheBytes || options.size_bytes > kMaxCacheBytes) {
    return Invalid("a GPU cache takes from {} to {}, not {}", FormatSize(kMinCacheBytes),
                   FormatSize(kMaxCacheBytes), FormatSize(options.size_bytes));
  }
  if (options.tables.empty() || options.tables.size() > kMaxTables) {
    return Invalid("a cache holds from 1 to {} tables, not {}", kMaxTables, options.tables.size());
  }
  for (const auto& [dim, dtype, words] : options.tables) {
    if (dim == 0 || dim > kMaxDim) return Invalid("dim is {}, but must be 1 to {}", dim, kMaxDim);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Geometry> Geometry::For(const internal::CacheDeviceOptions& options) {
  HOTROW_RETURN_IF_ERROR(ValidateOptions(options));
  const uint64_t budget = options.size_bytes;

  Geometry geometry;
  std::vector<uint32_t>& classes = geometry.slot_units;
  uint64_t rows = 0;
  uint32_t cached_tables = 0;
  uint32_t widest = 1;
  for (const auto& [dim, dtype, words] : options.tables) {
    Table& table = geometry.tables.emplace_back(Table{{dim, words, dtype}});
    const uint32_t units = SlotSpacing::ForWords(words).units();
    if (units * kUnitBytes > budget / 4) continue;
    table.size_class = std::find(classes.begin(), classes.end(), units) - classes.begin();
    if (table.size_class == classes.size()) classes.push_back(units);
    rows += budget / (units * kUnitBytes + kIndexBytesPerRow + kGhostBytesPerRow);
    widest = std::max(widest, units);
    ++cached_tables;
  }

  // The index cannot change its size, so it is made for tables that take equal shares of memory.
  rows = std::max<uint64_t>(rows / std::max(cached_tables, 1U), 1);
  geometry.buckets = (rows * kIndexBytesPerRow + kBucketBytes - 1) / kBucketBytes;
  geometry.ghosts = std::clamp<uint64_t>(rows, 64, UINT32_MAX);
  geometry.arena_units = (budget - uint64_t{geometry.buckets} * kBucketBytes -
                          uint64_t{geometry.ghosts} * kGhostBytesPerRow) /
                         kUnitBytes;

  // Enough pages for each class to have several, and no waste in those of the widest.
  const uint64_t wanted_units =
      std::min(geometry.arena_units / (32 + 8 * classes.size()), kMaxPageUnits);
  uint64_t page_slots = std::max<uint64_t>(wanted_units / widest, 1);
  if (page_slots > kLineUnits) page_slots -= page_slots % kLineUnits;
  geometry.page_units = RoundUp(page_slots * widest, kLineUnits);

  geometry.pass_keys =
      std::bit_floor(std::clamp<uint64_t>(budget / 512, 1 << 15, 1 << kPositionBits));
  geometry.staging_floats =
      std::bit_floor(std::clamp(budget / 64, kMiB, 16 * kMiB)) / sizeof(float);
  geometry.gathered_words = 8 * geometry.staging_floats;
  return geometry;
}

}  // namespace hotrow::gpu
