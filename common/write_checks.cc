#include "common/write_checks.h"

#include <algorithm>

#include <cmath>

#include "common/counted.h"
#include "common/status.h"

namespace hotrow {
namespace {

// For rows of `width` floats that start with packed values, which are no floats themselves.
absl::Status CheckPackedRows(const TableInfo& table, size_t width, std::span<const Key> keys,
                             std::span<const float> rows) {
  const TableSpec& spec = table.spec;
  if (const auto bad = FindMalformedRow(spec.dtype, spec.dim, keys.size(), width, rows.data())) {
    return Invalid(
        "table {}: the packed row of key {} has NaN or infinity, or padding that is not zero",
        Quote(table.name), keys[*bad]);
  }
  const size_t rest = width - ValueWords(spec);
  for (size_t i = 0; i < keys.size() && rest != 0; ++i) {
    HOTROW_RETURN_IF_ERROR(CheckFinite(table, "optimizer state", rest, keys.subspan(i, 1),
                                       rows.subspan((i + 1) * width - rest, rest)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckShape(const TableInfo& table, std::string_view what, size_t width, size_t keys,
                        size_t floats) {
  if (floats == keys * width) return absl::OkStatus();
  const std::string needs = width == table.spec.dim ? fmt::format("has dim {}", width)
                                                    : fmt::format("needs {} of {} per key",
                                                                  Counted(width, "float"), what);
  if (keys != 0 && floats % keys == 0) {
    return Invalid("table {} {}, but these {} have {}", Quote(table.name), needs, what,
                   Counted(floats / keys, "value"));
  }
  return Invalid("table {} {}, so {} {}, but these {} have {} in all", Quote(table.name), needs,
                 Counted(keys, "key needs", "keys need"), Counted(keys * width, "value"), what,
                 floats);
}

absl::Status CheckFinite(const TableInfo& table, std::string_view what, size_t width,
                         std::span<const Key> keys, std::span<const float> rows) {
  const std::optional<size_t> bad = FindNonFinite(rows);
  if (!bad) return absl::OkStatus();
  return Invalid("table {}: the {} of key {} has {} in column {}; only finite values can be stored",
                 Quote(table.name), what, keys[*bad / width],
                 std::isnan(rows[*bad]) ? "NaN" : "infinity", *bad % width);
}

absl::Status CheckValues(const TableInfo& table, std::span<const Key> keys,
                         std::span<const float> rows) {
  const TableSpec& spec = table.spec;
  HOTROW_RETURN_IF_ERROR(CheckShape(table, "rows", spec.dim, keys.size(), rows.size()));
  HOTROW_RETURN_IF_ERROR(CheckFinite(table, "row", spec.dim, keys, rows));
  const std::optional<size_t> bad = FindUnpackable(spec.dtype, spec.dim, rows);
  if (!bad) return absl::OkStatus();
  const char* limit = "the range of an int8 row must fit a 32-bit float";
  if (spec.dtype == Dtype::kFp16) limit = "fp16 holds magnitudes up to 65504";
  if (spec.dtype == Dtype::kBf16) limit = "bf16 holds magnitudes up to 3.39e+38";
  return Invalid("table {}: the row of key {} has {} in column {}; {}", Quote(table.name),
                 keys[*bad / spec.dim], rows[*bad], *bad % spec.dim, limit);
}

absl::Status CheckState(const TableInfo& table, std::span<const Key> keys, const float* state,
                        size_t stride) {
  const TableSpec& spec = table.spec;
  const bool starts_signed =
      spec.optimizer == Optimizer::kAdam || spec.optimizer == Optimizer::kFtrl;
  const size_t floats = spec.state_dim();
  for (size_t i = 0; i < keys.size(); ++i) {
    const float* const row = state + i * stride;
    const std::span<const float> unsigned_part(row + (starts_signed ? spec.dim : 0), row + floats);
    const auto is_wrong = [](float value) { return !(value >= 0); };
    // A count, unlike a search, is vectorised.
    uint32_t wrong = 0;
    for (const float value : unsigned_part) wrong += static_cast<uint32_t>(is_wrong(value));
    if (wrong == 0) continue;
    const float* const found = &*std::ranges::find_if(unsigned_part, is_wrong);
    return Invalid(
        "table {}: the optimizer state of key {} has {} in column {}, which cannot be negative",
        Quote(table.name), keys[i], *found, found - row);
  }
  return absl::OkStatus();
}

absl::Status CheckWrite(const TableInfo& table, const WritePart& part) {
  const bool push = part.op == WriteOp::kPush;
  if (push && table.spec.optimizer == Optimizer::kNone) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "table {} has no optimizer, so it takes no gradients: assign rows instead, or "
                 "create it with one",
                 Quote(table.name));
  }
  if (part.lr) {
    TableSpec with_lr = table.spec;
    with_lr.lr = *part.lr;
    HOTROW_RETURN_IF_ERROR(ValidateTableSpec(with_lr));
  }
  const size_t width = FloatsOf(part.op, table.spec);
  HOTROW_RETURN_IF_ERROR(
      CheckShape(table, push ? "gradients" : "rows", width, part.keys.size(), part.rows.size()));
  const bool packed = !push && width != 0 && table.spec.dtype != Dtype::kFp32;
  HOTROW_RETURN_IF_ERROR(
      packed ? CheckPackedRows(table, width, part.keys, part.rows)
             : CheckFinite(table, push ? "gradient" : "row", width, part.keys, part.rows));
  if (part.op != WriteOp::kAssignFullRow || part.keys.empty()) return absl::OkStatus();
  return CheckState(table, part.keys, part.rows.data() + ValueWords(table.spec), width);
}

}  // namespace hotrow
