#include "client/cache/row_arrays.h"

#include <cstring>

#include "absl/container/fixed_array.h"
#include "client/cache/halves.h"
#include "common/row_ops.h"
#include "common/status.h"

namespace hotrow::internal {
namespace {

// The caller's own type for them may be any.
using Half __attribute__((may_alias)) = uint16_t;

template <Dtype kHalves>
void ConvertRun(const ConstRowArray& from, const RowArray& to) {
  const size_t count = from.size();
  if (from.dtype() == Dtype::kFp32) {
    const auto* __restrict const floats = static_cast<const float*>(from.data());
    Half* __restrict const halves = static_cast<Half*>(to.data());
    for (size_t i = 0; i < count; ++i) halves[i] = ToHalf(kHalves, floats[i]);
  } else {
    const Half* __restrict const halves = static_cast<const Half*>(from.data());
    auto* __restrict const floats = static_cast<float*>(to.data());
    for (size_t i = 0; i < count; ++i) floats[i] = FromHalf(kHalves, halves[i]);
  }
}

}  // namespace

absl::Status CheckLayout(const ConstRowArray& rows, size_t dim, std::string_view table,
                         std::string_view what) {
  if (IsPlain(rows, dim)) return absl::OkStatus();
  const auto refuse = [&](const std::string& why) {
    return Invalid("the {} for table {} {}", what, Quote(table), why);
  };
  if (rows.dtype() > Dtype::kBf16) return refuse("must be fp32, fp16 or bf16");
  if (StrideOf(rows, dim) < dim || rows.stride() > kMaxRowStride) {
    return refuse(fmt::format("have a stride of {}, which must be from the dim, {}, to {}",
                              rows.stride(), dim, kMaxRowStride));
  }
  if (reinterpret_cast<uintptr_t>(rows.data()) % rows.item_bytes() != 0) {
    return refuse(fmt::format("must be aligned to {} bytes", rows.item_bytes()));
  }
  return absl::OkStatus();
}

void ConvertRows(const ConstRowArray& from, const RowArray& to, size_t dim) {
  const bool has_gaps = StrideOf(from, dim) != dim || StrideOf(to, dim) != dim;
  const size_t run = has_gaps ? dim : from.size();
  for (size_t row = 0; row * run < from.size(); ++row) {
    const ConstRowArray source = from.subspan(row * StrideOf(from, dim), run);
    const RowArray target = to.subspan(row * StrideOf(to, dim), run);
    if (from.dtype() == to.dtype()) {
      std::memcpy(target.data(), source.data(), run * from.item_bytes());
    } else if (from.dtype() == Dtype::kFp16 || to.dtype() == Dtype::kFp16) {
      ConvertRun<Dtype::kFp16>(source, target);
    } else {
      ConvertRun<Dtype::kBf16>(source, target);
    }
  }
}

void UnpackRowsTo(Dtype dtype, uint32_t dim, const float* packed, const RowArray& to) {
  const size_t count = to.size() / dim;
  if (IsPlain(to, dim)) {
    return UnpackRows(dtype, dim, count, packed, static_cast<float*>(to.data()));
  }
  if (dtype == Dtype::kFp32) return ConvertRows({packed, to.size()}, to, dim);
  absl::FixedArray<float, 512> values(dim);
  for (size_t row = 0; row < count; ++row) {
    UnpackRows(dtype, dim, 1, packed + row * row_codec::PackedWords(dtype, dim), values.data());
    ConvertRows(values, SomeRows(to, dim, row, 1), dim);
  }
}

}  // namespace hotrow::internal
