#include "client/train/batch_shape.h"

#include "client/cache/bag_checks.h"
#include "client/cache/row_arrays.h"
#include "client/train/scratch_buffer.h"
#include "common/counted.h"
#include "common/status.h"

namespace hotrow::internal {

absl::StatusOr<uint32_t> FindTrainedTable(std::span<const TableInfo> tables,
                                          std::string_view name) {
  if (name.empty() && tables.size() == 1) return 0;
  const auto found = std::ranges::lower_bound(
      tables, name, {}, [](const TableInfo& table) -> std::string_view { return table.name; });
  if (found != tables.end() && found->name == name) return found - tables.begin();
  return Invalid("table {} is not one of this trainer's {}", Quote(name), tables.size());
}

absl::StatusOr<BatchShape> BatchShape::Of(std::span<const Feature> features,
                                          std::span<const TableInfo> tables,
                                          std::vector<BatchPart>& parts) {
  BatchShape shape;
  shape.tables_ = tables;
  std::vector<BatchPart> by_feature;
  size_t keys = 0;
  size_t result_rows = 0;
  for (const Feature& feature : features) {
    HOTROW_ASSIGN_OR_RETURN(const uint32_t index, FindTrainedTable(tables, feature.table));
    BatchPart& part = by_feature.emplace_back(BatchPart{feature, index, shape.gradient_floats_});
    part.table = tables[index].name;
    HOTROW_RETURN_IF_ERROR(CheckBags(LookupOf(part)));
    shape.kinds_.push_back({index, part.pooling});
    shape.result_rows_.push_back(part.result_rows());
    shape.gradient_floats_ += PaddedFloats(part.result_rows() * tables[index].spec.dim);
    keys += part.keys.size();
    result_rows += part.result_rows();
  }
  if (std::max(keys, result_rows) > kMaxBatchKeys) {
    return Invalid("the batch has {} keys and {} result rows, but may have {} of each at most",
                   keys, result_rows, kMaxBatchKeys);
  }
  shape.feature_of_part_.resize(features.size());
  std::iota(shape.feature_of_part_.begin(), shape.feature_of_part_.end(), 0);
  std::ranges::stable_sort(shape.feature_of_part_, {},
                           [&](size_t feature) { return by_feature[feature].index; });
  for (const size_t feature : shape.feature_of_part_) parts.push_back(by_feature[feature]);
  return shape;
}

absl::Status BatchShape::CheckCount(size_t arrays, std::string_view what) const {
  if (arrays == kinds_.size()) return absl::OkStatus();
  return Invalid("the batch has {}, but there are {} for {}", Counted(kinds_.size(), "feature"),
                 what, arrays);
}

absl::Status BatchShape::CheckArray(size_t feature, const ConstRowArray& array,
                                    std::string_view what) const {
  const TableInfo& table = tables_[kinds_[feature].table];
  const size_t rows = result_rows_[feature];
  if (array.size() == rows * table.spec.dim) {
    return CheckLayout(array, table.spec.dim, table.name, what);
  }
  return Invalid("feature {} has {} of table {}, whose dim is {}, but its {} have {}", feature,
                 Counted(rows, kinds_[feature].pooling == Pooling::kNone ? "key" : "bag"),
                 Quote(table.name), table.spec.dim, what, Counted(array.size(), "value"));
}

}  // namespace hotrow::internal
