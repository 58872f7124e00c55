#ifndef HOTROW_CLIENT_TRANSFER_ROW_BY_ROW_SOURCE_H_
#define HOTROW_CLIENT_TRANSFER_ROW_BY_ROW_SOURCE_H_

#include <vector>

#include "client/transfer/row_source.h"
#include "common/status_macros.h"

namespace hotrow::transfer {

// A source whose rows differ in length, and so can only be read one after another.
class RowByRowSource : public RowSource {
 public:
  uint32_t dim() const final { return dim_; }

  absl::Status Next(RowBlock& block) final {
    block.keys.resize(RowsPerBlock(dim_));
    block.rows.resize(block.keys.size() * dim_);
    places_.clear();
    for (size_t i = 0; i < block.keys.size(); ++i) {
      HOTROW_ASSIGN_OR_RETURN(const std::optional<uint64_t> place,
                              ReadRow(block.keys[i], &block.rows[i * dim_]));
      if (!place) break;
      places_.push_back(*place);
    }
    block.keys.resize(places_.size());
    block.rows.resize(places_.size() * dim_);
    return absl::OkStatus();
  }

  std::string PlaceOf(size_t row) const final { return Describe(places_[row]); }

 protected:
  explicit RowByRowSource(uint32_t dim) : dim_(dim) {}

  virtual std::string Describe(uint64_t place) const = 0;

 private:
  // Returns a number that Describe turns into the row's place, or nothing from the end on.
  virtual absl::StatusOr<std::optional<uint64_t>> ReadRow(Key& key, float* values) = 0;

  const uint32_t dim_;
  std::vector<uint64_t> places_;
};

}  // namespace hotrow::transfer

#endif  // HOTROW_CLIENT_TRANSFER_ROW_BY_ROW_SOURCE_H_
