#ifndef HOTROW_COMMON_WRITE_CHECKS_H_
#define HOTROW_COMMON_WRITE_CHECKS_H_

#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "common/backend.h"

namespace hotrow {

// Checks that `floats` values are `width` for each of `keys` keys. `what` names them, as in "rows".
absl::Status CheckShape(const TableInfo& table, std::string_view what, size_t width, size_t keys,
                        size_t floats);

// Checks that rows of `width` values hold no NaN or infinity, and names the key of one that does.
absl::Status CheckFinite(const TableInfo& table, std::string_view what, size_t width,
                         std::span<const Key> keys, std::span<const float> rows);

// Checks a caller's fp32 rows: their shape, and that the table's dtype can hold every value.
absl::Status CheckValues(const TableInfo& table, std::span<const Key> keys,
                         std::span<const float> rows);

// Checks that no sum of squares or step count in `state` is negative, which would turn into NaN at
// the next step. `stride` floats lie between one key's state and the next.
absl::Status CheckState(const TableInfo& table, std::span<const Key> keys, const float* state,
                        size_t stride);

// Everything about a write that can be checked without the stored rows. Clients check a whole call
// before they send any of it, and the engine each request again, since it trusts no peer.
absl::Status CheckWrite(const TableInfo& table, const WritePart& part);

}  // namespace hotrow

#endif  // HOTROW_COMMON_WRITE_CHECKS_H_
