#ifndef HOTROW_CLIENT_TRAIN_BATCH_SHAPE_H_
#define HOTROW_CLIENT_TRAIN_BATCH_SHAPE_H_

#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

#include "client/train/agreement.h"
#include "client/train/train_device.h"
#include "common/status_macros.h"

namespace hotrow::internal {

// The place among `tables`, which are sorted by name, of the one that a caller names.
absl::StatusOr<uint32_t> FindTrainedTable(std::span<const TableInfo> tables, std::string_view name);

// What a trainer remembers of a batch's features. A device takes them in the order of their tables.
class BatchShape {
 public:
  // Checks all of the features but the values of their offsets, which may be on a GPU, and fills
  // `parts` for DeviceBatch::Load.
  static absl::StatusOr<BatchShape> Of(std::span<const Feature> features,
                                       std::span<const TableInfo> tables,
                                       std::vector<BatchPart>& parts);

  const std::vector<FeatureKind>& kinds() const { return kinds_; }
  size_t gradient_floats() const { return gradient_floats_; }

  // Checks a caller's array for each feature, which are its `what`, and puts them in the order of
  // the parts.
  template <typename Array>
  absl::StatusOr<std::vector<Array>> InPartOrder(std::span<const Array> by_feature,
                                                 std::string_view what) const {
    HOTROW_RETURN_IF_ERROR(CheckCount(by_feature.size(), what));
    for (size_t i = 0; i < by_feature.size(); ++i) {
      HOTROW_RETURN_IF_ERROR(CheckArray(i, by_feature[i], what));
    }
    std::vector<Array> by_part;
    by_part.reserve(by_feature.size());
    for (const size_t feature : feature_of_part_) by_part.push_back(by_feature[feature]);
    return by_part;
  }

 private:
  absl::Status CheckCount(size_t arrays, std::string_view what) const;
  absl::Status CheckArray(size_t feature, const ConstRowArray& array, std::string_view what) const;

  std::span<const TableInfo> tables_;
  std::vector<FeatureKind> kinds_;
  std::vector<size_t> result_rows_;
  std::vector<size_t> feature_of_part_;
  size_t gradient_floats_ = 0;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_BATCH_SHAPE_H_
