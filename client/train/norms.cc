// The part of TrainSteps that takes norms. Those of single rows are taken on the host, for either
// device.

#include "client/train/norms.h"

#include <algorithm>
#include <optional>

#include "client/train/train_steps.h"
#include "common/row_ops.h"
#include "common/status.h"

namespace hotrow::internal {
namespace {

// Returns whether the row has changed.
bool RenormRow(const TableSpec& spec, double max_norm, double norm_type, float* packed,
               std::vector<float>& values) {
  constexpr double kTorchsEpsilon = 1e-7;
  values.resize(spec.dim);
  UnpackRows(spec.dtype, spec.dim, 1, packed, values.data());
  const double norm = NormOf<float>(values, norm_type);
  if (norm <= max_norm) return false;
  const auto factor = static_cast<float>(max_norm / (norm + kTorchsEpsilon));
  for (float& value : values) value *= factor;
  PackRows(spec.dtype, spec.dim, 1, values.data(), packed);
  return true;
}

// Other norms need `pow`, whose bits differ between the devices.
std::optional<Norm> DeviceNormOf(double p) {
  if (p == 1) return Norm::kOne;
  if (p == 2) return Norm::kTwo;
  return std::isinf(p) ? std::optional(Norm::kInfinity) : std::nullopt;
}

absl::StatusOr<std::vector<double>> NormsOnDevice(TrainDevice& device,
                                                  std::span<const std::span<const float>> arrays,
                                                  Norm norm, const Turn& turn) {
  HOTROW_ASSIGN_OR_RETURN(const std::vector<double> by_tile,
                          device.JoinTiles(arrays, norm, turn.stream, turn.deadline));
  std::vector<double> norms;
  auto tile = by_tile.begin();
  for (const std::span<const float> array : arrays) {
    double total = 0;
    for (size_t at = 0; at < array.size(); at += kNormTile) total = JoinTerms(norm, total, *tile++);
    norms.push_back(norm == Norm::kTwo ? std::sqrt(total) : total);
  }
  return norms;
}

}  // namespace

absl::Status TrainSteps::Renorm(const CallBatches& batches, double max_norm, double norm_type,
                                const Turn& turn) {
  std::vector<float> values;
  for (const std::shared_ptr<HeldClaim>& held : batches.by_rank) {
    if (held == nullptr) continue;
    Claim& claim = *held->claim();
    on_host_.resize(FloatsOfShare(claim.keys.table_ends, value_words_));
    const size_t bytes = on_host_.size() * sizeof(float);
    HOTROW_ASSIGN_OR_RETURN(float* const packed, owned_.Reserve(on_host_.size()));
    const auto move_rows = [&](auto gather_or_scatter) {
      return cache_.Use(turn.stream, [&] {
        std::vector<RowRun> runs;
        HOTROW_RETURN_IF_ERROR(AddValueRuns(claim, packed, turn.stream, runs));
        return (device_.*gather_or_scatter)(runs, turn.stream);
      });
    };
    HOTROW_RETURN_IF_ERROR(move_rows(&TrainDevice::Gather));
    HOTROW_RETURN_IF_ERROR(
        device_.Copy(on_host_.data(), packed, bytes, turn.stream, turn.deadline));

    std::vector<uint32_t> changed;
    const auto renorm = [&](uint32_t table, uint32_t begin, uint32_t end, size_t at) {
      for (uint32_t i = begin; i < end; ++i, at += value_words_[table]) {
        if (RenormRow(tables_[table].spec, max_norm, norm_type, &on_host_[at], values)) {
          changed.push_back(i);
        }
      }
    };
    LayOutShare(claim.keys.table_ends, value_words_, renorm);
    if (changed.empty()) continue;
    HOTROW_RETURN_IF_ERROR(
        device_.Copy(packed, on_host_.data(), bytes, turn.stream, turn.deadline));
    HOTROW_RETURN_IF_ERROR(move_rows(&TrainDevice::Scatter));
    pipeline_.MarkDirty(held->claim(), std::move(changed));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<double>> TrainSteps::GradientNorms(double norm_type, const Turn& turn) {
  if (passes_.empty()) return std::vector<double>(tables_.size());
  HOTROW_ASSIGN_OR_RETURN(const Merged merged, Merge(turn));
  const std::span<const uint32_t> table_ends = merged.rows.distinct.table_ends;
  const size_t floats = FloatsOfShare(table_ends, dims_);
  HOTROW_ASSIGN_OR_RETURN(float* const sums, asked_.Reserve(floats));
  std::vector<PackedRun> runs;
  AppendRuns(table_ends, dims_, sums, runs);
  HOTROW_ASSIGN_OR_RETURN(const auto addresses, merged.batch->Addresses(runs, turn.stream));
  HOTROW_RETURN_IF_ERROR(merged.batch->Sum(merged.gradients, addresses, turn.stream));
  const std::optional<Norm> norm = DeviceNormOf(norm_type);
  if (!norm) {
    on_host_.resize(floats);
    HOTROW_RETURN_IF_ERROR(
        device_.Copy(on_host_.data(), sums, floats * sizeof(float), turn.stream, turn.deadline));
  }
  std::vector<std::span<const float>> by_table(tables_.size());
  LayOutShare(table_ends, dims_, [&](uint32_t table, uint32_t begin, uint32_t end, size_t at) {
    by_table[table] = {(norm ? sums : on_host_.data()) + at, size_t{end - begin} * dims_[table]};
  });
  if (norm) return NormsOnDevice(device_, by_table, *norm, turn);
  std::vector<double> norms(by_table.size());
  std::ranges::transform(by_table, norms.begin(), [&](auto own) { return NormOf(own, norm_type); });
  return norms;
}

}  // namespace hotrow::internal
