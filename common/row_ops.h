// The row maths over whole batches, in the widest vector instructions that this CPU has.

#ifndef HOTROW_COMMON_ROW_OPS_H_
#define HOTROW_COMMON_ROW_OPS_H_

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

#include "common/row_codec.h"
#include "common/row_math.h"
#include "hotrow/key.h"
#include "hotrow/table_spec.h"

namespace hotrow {

// The 4-byte words of a row's packed values. They travel as floats, which they are only for fp32.
inline uint32_t ValueWords(const TableSpec& spec) {
  return row_codec::PackedWords(spec.dtype, spec.dim);
}

// Whether rows end in a count of their steps, which seeds the rounding and which users never see.
inline bool CountsSteps(const TableSpec& spec) {
  return spec.dtype != Dtype::kFp32 && spec.optimizer != Optimizer::kNone;
}

// Floats in a full row: the packed values, their optimizer state, and the count if there is one.
inline uint32_t FullRowFloats(const TableSpec& spec) {
  return ValueWords(spec) + spec.state_dim() + (CountsSteps(spec) ? 1 : 0);
}

// Writes the packed values that `key` has before it is first written.
void InitValues(const TableSpec& spec, Key key, float* packed);

// Writes the rest of a full row, as it is before its first step.
void InitState(const TableSpec& spec, float* state);

// Converts `count` rows between `dim` fp32 values and row_codec::PackedWords words each. Packing
// rounds to nearest, and takes only finite values in which FindUnpackable finds nothing.
void PackRows(Dtype dtype, uint32_t dim, size_t count, const float* values, float* packed);
void UnpackRows(Dtype dtype, uint32_t dim, size_t count, const float* packed, float* values);

row_math::StepConstants ConstantsOf(const TableSpec& spec, double lr);

// Takes one optimizer step on each of `count` rows of fp32 values followed by their state,
// whatever the table's dtype, with `spec.dim` gradients for each.
void StepRows(const TableSpec& spec, double lr, size_t count, const float* gradients, float* rows);

// The same on the full rows of `keys`, which it rounds stochastically. Returns the position of the
// first key whose row can no longer be stored, and then leaves the rows unfit for use.
std::optional<size_t> StepFullRows(const TableSpec& spec, double lr, std::span<const Key> keys,
                                   const float* gradients, float* rows);

// The same where the rows lie apart. One that could then not be stored is left as it was, and the
// position of the last such is returned. If there are more `rows` than keys, the next few of them
// begin to load for the next call.
std::optional<size_t> StepScatteredRows(const TableSpec& spec, double lr, std::span<const Key> keys,
                                        const float* gradients, std::span<float* const> rows);

// The position of the first NaN or infinity.
std::optional<size_t> FindNonFinite(std::span<const float> values);

// Among rows of finite values, the position of the first that the dtype cannot hold. For int8 that
// is the largest of a row whose range overflows.
std::optional<size_t> FindUnpackable(Dtype dtype, uint32_t dim, std::span<const float> values);

// The first of `count` packed rows, `stride` floats apart, that would not unpack to finite values
// or whose padding is not zero.
std::optional<size_t> FindMalformedRow(Dtype dtype, uint32_t dim, size_t count, size_t stride,
                                       const float* packed);

// The instruction set in use, such as "AVX2".
std::string_view VectorTarget();

}  // namespace hotrow

#endif  // HOTROW_COMMON_ROW_OPS_H_
