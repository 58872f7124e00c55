#include "cli/plan/sizing.h"

#include <bit>

#include "cli/plan/row_costs.h"
#include "common/counted.h"
#include "common/status.h"
#include "server/engine/engine_options.h"

namespace hotrow::cli {
namespace {

constexpr uint32_t kMostShards = 4096;
constexpr uint32_t kShardsPerNode = 16;
constexpr uint32_t kMostNodes = kMostShards / 4;
constexpr uint64_t kLeastBudget = 64 * kMiB;
constexpr uint64_t kLargestBudget = 4096 * kGiB;
constexpr double kRoomForMerges = 3;

template <typename Cost>
double SumOverRows(const Wishes& wishes, const Cost& cost) {
  double bytes = 0;
  for (const auto& table : wishes.tables)
    bytes += static_cast<double>(table.rows) * cost(table.spec);
  return bytes;
}

uint64_t RoundedUp(double bytes, uint64_t unit = kMiB) {
  return static_cast<uint64_t>(std::ceil(std::min(bytes, 0x1p62) / static_cast<double>(unit))) *
         unit;
}

// For one copy of the rows.
struct TierBytes {
  double host = 0;
  double ssd = 0;
  double ssd_index = 0;
};

// The least that leaves this much for the host tier while writes fill both buffers. Beyond the
// largest budget it is an estimate, which is enough for an error.
uint64_t BudgetFor(double host_bytes, double index_bytes, bool in_cluster) {
  const auto suffices = [&](uint64_t budget) {
    const engine::MemoryPlan plan(budget, in_cluster);
    const uint64_t index = RoundedUp(index_bytes, 1);
    return index + index / 8 <= budget / 3 &&
           plan.HostTierBytes({2 * plan.write_buffer_bytes, index}) >= RoundedUp(host_bytes, 1);
  };
  if (!suffices(kLargestBudget)) {
    return std::max(kLargestBudget + kMiB, RoundedUp(host_bytes + index_bytes));
  }
  uint64_t enough = kLargestBudget / kMiB;
  for (uint64_t too_little = kLeastBudget / kMiB - 1; enough - too_little > 1;) {
    const uint64_t middle = (too_little + enough) / 2;
    (suffices(middle * kMiB) ? enough : too_little) = middle;
  }
  return enough * kMiB;
}

void SpreadOver(uint32_t nodes, const Wishes& wishes, const TierBytes& all, Sizing& sizing) {
  sizing.nodes = nodes;
  sizing.replicas = wishes.replicas.value_or(std::min(nodes, 3U));
  sizing.shards =
      std::clamp(std::bit_ceil(kShardsPerNode * nodes), engine::kDefaultShards, kMostShards);
  // The share of the fullest node, since shards are whole.
  const double share = std::ceil(1.0 * sizing.shards * sizing.replicas / nodes) / sizing.shards;
  const uint64_t least = BudgetFor(share * all.host, share * all.ssd_index, nodes > 1);
  const uint64_t for_rows = RoundedUp(wishes.headroom * static_cast<double>(least));
  const uint64_t as_gpu = RoundedUp(static_cast<double>(sizing.gpu_bytes) / nodes);
  sizing.raised_to_gpu = as_gpu > for_rows;
  sizing.node_budget_bytes = std::max(for_rows, as_gpu);
  sizing.node_ram_bytes =
      RoundedUp(1.1 * static_cast<double>(sizing.node_budget_bytes)) + 64 * kMiB;
  const auto log_bytes = static_cast<double>(2 * engine::MemoryPlan(least).log_bytes);
  sizing.node_ssd_bytes =
      RoundedUp(wishes.headroom * (kRoomForMerges * share * all.ssd + log_bytes));
}

// Why a node cannot hold its part, or nothing.
std::string Shortage(const Wishes& wishes, const Sizing& sizing) {
  if (sizing.node_ram_bytes > wishes.node_memory_bytes) {
    return fmt::format("{} of memory, but --node-memory is {}{}", FormatSize(sizing.node_ram_bytes),
                       FormatSize(wishes.node_memory_bytes),
                       sizing.raised_to_gpu
                           ? ". Host memory is no less than GPU memory: lower --cached"
                       : wishes.in_memory > 0 ? ". Lower --in-memory to leave more rows on the SSD"
                                              : "");
  }
  if (sizing.node_budget_bytes > kLargestBudget) {
    return fmt::format("a budget of {}, but a server takes at most 4 TiB",
                       FormatSize(sizing.node_budget_bytes));
  }
  if (sizing.node_ssd_bytes <= wishes.node_ssd_bytes) return "";
  return fmt::format("{} of SSD, but --node-ssd is {}", FormatSize(sizing.node_ssd_bytes),
                     FormatSize(wishes.node_ssd_bytes));
}

absl::Status Impossible(const std::string& why) {
  return absl::FailedPreconditionError("the plan is impossible: " + why);
}

absl::Status SizeGpus(const Wishes& wishes, Sizing& sizing) {
  const double bytes = wishes.headroom * wishes.cached * wishes.WholeCacheBytes();
  sizing.gpu_bytes = RoundedUp(bytes, 64 * kKiB);
  if (!wishes.gpu_bytes) return absl::OkStatus();
  sizing.gpus = (sizing.gpu_bytes + *wishes.gpu_bytes - 1) / *wishes.gpu_bytes;
  if (wishes.training || sizing.gpus <= 1) return absl::OkStatus();
  return Impossible(fmt::format(
      "a serving worker's cache takes {}, but --gpu-memory is {}, which holds {:.3g}% of the rows. "
      "Lower --cached or --hit-rate, or take a narrower --dtype",
      FormatSize(sizing.gpu_bytes), FormatSize(*wishes.gpu_bytes),
      100 * wishes.cached * static_cast<double>(*wishes.gpu_bytes) / bytes));
}

}  // namespace

double Wishes::TotalRows() const {
  return SumOverRows(*this, [](const TableSpec&) { return 1.0; });
}

double Wishes::WholeCacheBytes() const {
  return SumOverRows(*this, [&](const TableSpec& spec) {
    const bool trained = training && spec.optimizer != Optimizer::kNone;
    return trained ? TrainingRowBytes(spec) : ServingRowBytes(spec);
  });
}

absl::StatusOr<Sizing> SizeHardware(const Wishes& wishes) {
  const auto in_host_tier = [](const TableSpec& spec) { return HostRowBytes(FullRowFloats(spec)); };
  const TierBytes all = {wishes.in_memory * SumOverRows(wishes, in_host_tier),
                         SumOverRows(wishes, SsdRowBytes), SumOverRows(wishes, SsdIndexBytes)};
  Sizing sizing = {.stored_bytes = RoundedUp(all.ssd, 1)};
  HOTROW_RETURN_IF_ERROR(SizeGpus(wishes, sizing));
  const uint32_t fewest = wishes.nodes.value_or(wishes.replicas.value_or(1));
  if (fewest < wishes.replicas.value_or(1)) {
    return Impossible(
        fmt::format("{} replicas need as many nodes, but --nodes is {}", *wishes.replicas, fewest));
  }
  if (fewest > kMostNodes)
    return Impossible(fmt::format("it plans for {} nodes at most", kMostNodes));
  for (uint32_t nodes = fewest; nodes <= wishes.nodes.value_or(kMostNodes); ++nodes) {
    SpreadOver(nodes, wishes, all, sizing);
    if (Shortage(wishes, sizing).empty()) return sizing;
  }
  return Impossible(fmt::format("{} {}, each needs {}", wishes.nodes ? "with" : "even with",
                                Counted(sizing.nodes, "node"), Shortage(wishes, sizing)));
}

std::optional<Wishes> WithDtype(Wishes wishes, Dtype dtype) {
  bool changed = false;
  for (PlannedTable& table : wishes.tables) {
    TableSpec& spec = table.spec;
    if (spec.dtype == Dtype::kInt8 || (spec.dtype != Dtype::kFp32 && dtype != Dtype::kInt8))
      continue;
    spec.dtype = dtype;
    if (dtype == Dtype::kInt8) spec.optimizer = Optimizer::kNone;
    changed = true;
  }
  return changed ? std::optional(std::move(wishes)) : std::nullopt;
}

InferenceSizing SizeInference(double requests_per_minute, double seconds, uint64_t least,
                              uint64_t most) {
  // 0.1 is a little more than a tenth as a double, which must not cost a replica.
  const double busy = requests_per_minute * seconds / 60 * (1 - 1e-14);
  const auto needed = static_cast<uint64_t>(std::ceil(std::min(busy, 0x1p62)));
  return {needed, std::clamp(needed, least, most)};
}

}  // namespace hotrow::cli
