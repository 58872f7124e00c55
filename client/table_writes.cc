#include "client/table_writes.h"

#include <algorithm>

#include "common/catalog.h"
#include "common/duplicates.h"
#include "common/status.h"
#include "common/write_checks.h"

namespace hotrow::internal {
namespace {

absl::Status CheckCall(const WritePart& write, std::span<const float> state) {
  const TableInfo& table = *write.table;
  if (write.op == WriteOp::kPush || write.op == WriteOp::kErase) return CheckWrite(table, write);
  HOTROW_RETURN_IF_ERROR(CheckValues(table, write.keys, write.rows));
  if (write.op == WriteOp::kAssign) return absl::OkStatus();
  const size_t width = table.spec.state_dim();
  HOTROW_RETURN_IF_ERROR(CheckShape(table, "states", width, write.keys.size(), state.size()));
  HOTROW_RETURN_IF_ERROR(CheckFinite(table, "optimizer state", width, write.keys, state));
  return CheckState(table, write.keys, state.data(), width);
}

// Sends `keys` in order, a request at a time, with the rows that `rows_of(begin, end)` gives.
absl::Status SendInPieces(const Session::Call& call, WritePart write, std::span<const Key> keys,
                          absl::FunctionRef<std::span<const float>(size_t, size_t)> rows_of) {
  const size_t step = KeysPerRequest(ChargedFloats(write.op, write.table->spec));
  size_t begin = 0;
  do {
    const size_t end = std::min(keys.size(), begin + step);
    write.keys = keys.subspan(begin, end - begin);
    write.rows = rows_of(begin, end);
    const absl::Status status = call.backend().Write({&write, 1}, call.deadline());
    if (!status.ok()) return begin == 0 ? status : MarkOutcomeUnknown(status);
    begin = end;
  } while (begin < keys.size());
  return absl::OkStatus();
}

absl::Status SendPacked(const Session::Call& call, const WritePart& write) {
  const TableSpec& spec = write.table->spec;
  std::vector<float> packed;
  return SendInPieces(call, write, write.keys, [&](size_t begin, size_t end) {
    packed.resize((end - begin) * ValueWords(spec));
    PackRows(spec.dtype, spec.dim, end - begin, write.rows.data() + begin * spec.dim,
             packed.data());
    return std::span<const float>(packed);
  });
}

absl::Status SendWithState(const Session::Call& call, const WritePart& write,
                           std::span<const float> state) {
  const TableSpec& spec = write.table->spec;
  const size_t state_dim = spec.state_dim();
  const size_t row_floats = FullRowFloats(spec);
  std::vector<float> full_rows;
  return SendInPieces(call, write, write.keys, [&](size_t begin, size_t end) {
    full_rows.resize((end - begin) * row_floats);  // A count of steps stays at 0.
    for (size_t i = begin; i < end; ++i) {
      float* const row = &full_rows[(i - begin) * row_floats];
      PackRows(spec.dtype, spec.dim, 1, &write.rows[i * spec.dim], row);
      std::copy_n(state.data() + i * state_dim, state_dim, row + ValueWords(spec));
    }
    return std::span<const float>(full_rows);
  });
}

// A key must take one step even if the call is split, so its gradients are summed here. The sums
// are made a request at a time, which keeps a large call from being copied whole.
absl::Status SendSummed(const Session::Call& call, const WritePart& write,
                        const DistinctKeys& distinct) {
  constexpr uint32_t kEnd = ~uint32_t{0};
  const size_t dim = write.table->spec.dim;
  std::vector<uint32_t> first(distinct.keys().size(), kEnd);
  std::vector<uint32_t> next(write.keys.size());
  for (size_t i = write.keys.size(); i-- > 0;) {
    next[i] = std::exchange(first[distinct.NumberOf(i)], static_cast<uint32_t>(i));
  }
  std::vector<float> sums;
  const auto sum = [&](size_t begin, size_t end) {
    sums.resize((end - begin) * dim);
    for (size_t number = begin; number < end; ++number) {
      float* const total = &sums[(number - begin) * dim];
      std::copy_n(&write.rows[first[number] * dim], dim, total);
      for (uint32_t i = next[first[number]]; i != kEnd; i = next[i]) {
        const float* const row = &write.rows[i * dim];
        for (size_t column = 0; column < dim; ++column) total[column] += row[column];
      }
    }
    return std::span<const float>(sums);
  };
  return SendInPieces(call, write, distinct.keys(), sum);
}

absl::Status Send(const Session::Call& call, const WritePart& write, std::span<const float> state) {
  if (write.op == WriteOp::kAssignFullRow) return SendWithState(call, write, state);
  if (write.op == WriteOp::kPush) {
    constexpr size_t kMostKeys = size_t{1} << 31;
    if (write.keys.size() > kMostKeys) return Invalid("one push takes at most {} keys", kMostKeys);
    const DistinctKeys distinct(write.keys);
    if (distinct.has_duplicates()) return SendSummed(call, write, distinct);
  }
  // Of duplicate assigns the last wins within a request, and requests go in order.
  if (write.op == WriteOp::kAssign && write.table->spec.dtype != Dtype::kFp32) {
    return SendPacked(call, write);
  }
  const size_t floats = FloatsOf(write.op, write.table->spec);
  return SendInPieces(call, write, write.keys, [&](size_t begin, size_t end) {
    return write.rows.subspan(begin * floats, (end - begin) * floats);
  });
}

absl::Status CheckAndSend(Session& session, FollowedTable* followed, WritePart write,
                          std::span<const float> state, std::optional<Seconds> timeout) {
  HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session.Begin(timeout));
  HOTROW_RETURN_IF_ERROR(CheckCall(write, state));
  const auto send = [&](const TableInfo& table) {
    write.table = &table;
    absl::Status status = Send(call, write, state);
    for (const auto& listener : session.Listeners())
      listener->OnWrite(FirstGenerationOf(table), write.keys);
    return status;
  };
  // What has reached a table that was replaced is gone with it, so the whole call goes again.
  return followed != nullptr ? followed->With(call, send) : send(*write.table);
}

}  // namespace

absl::Status WriteTable(Session& session, const WritePart& write, std::span<const float> state,
                        std::optional<Seconds> timeout) {
  return StateOutcome(CheckAndSend(session, nullptr, write, state, timeout));
}

absl::Status WriteTable(Session& session, FollowedTable& table, const WritePart& write,
                        std::span<const float> state, std::optional<Seconds> timeout) {
  return StateOutcome(CheckAndSend(session, &table, write, state, timeout));
}

}  // namespace hotrow::internal
