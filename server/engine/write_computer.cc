#include "server/engine/write_computer.h"

#include <algorithm>

#include "common/ftrl_state.h"
#include "common/key_hash.h"
#include "common/status.h"

namespace hotrow::engine {

absl::StatusOr<ComputedWrite> WriteComputer::Compute(PreparedWrite& write, Deadline deadline) {
  HOTROW_RETURN_IF_ERROR(DropAppliedShards(write));
  DropKnownGivenUp(write);
  ComputedWrite computed = {.rows = {.id = write.id, .given_up = write.given_up}};
  storage::LoggedWrite& logged = computed.rows;
  if (write.lease != nullptr) {
    HOTROW_RETURN_IF_ERROR(judge_.AdmitChange(write.lease, write.lease_tables, write.touches_shard,
                                              computed.lease_events));
  }
  for (const PreparedPart& part : write.parts) {
    if (part.keys.empty()) continue;
    HOTROW_RETURN_IF_ERROR(
        judge_.AdmitRows(part.table->info, part.lease, write.touches_shard, computed.lease_events));
    HOTROW_ASSIGN_OR_RETURN(logged.parts.emplace_back(), ComputePart(part, deadline));
    if (part.op != WriteOp::kErase && part.table->info.spec.ttl > 0) {
      logged.parts.back().times =
          part.times.empty() ? times_.emplace_back(part.keys.size(), now_) : part.times;
    }
  }
  if (write.sweep) HOTROW_RETURN_IF_ERROR(ComputeSweep(write, *write.sweep, computed, deadline));
  not_yet_overlaid_.insert(not_yet_overlaid_.end(), logged.parts.begin(), logged.parts.end());
  judge_.Accept(computed.lease_events);
  if (write.id.sequence != 0) settled_.push_back(write.id);
  settled_.insert(settled_.end(), write.given_up.begin(), write.given_up.end());
  return computed;
}

absl::Status WriteComputer::DropAppliedShards(PreparedWrite& write) const {
  if (write.id.sequence == 0) return absl::OkStatus();
  for (const RequestId& other : settled_) {
    if (other.client == write.id.client &&
        (other.sequence == write.id.sequence || other.oldest_unfinished > write.id.sequence)) {
      return GivenUpError();
    }
  }
  bool any_applied = false;
  for (size_t shard = 0; shard < replicas_.size(); ++shard) {
    if (!write.touches_shard[shard]) continue;
    HOTROW_ASSIGN_OR_RETURN(const bool applied, replicas_[shard].ledger().HasApplied(write.id));
    write.touches_shard[shard] = !applied;
    any_applied |= applied;
  }
  if (!any_applied) return absl::OkStatus();
  for (PreparedPart& part : write.parts) {
    std::vector<size_t> unapplied;
    for (size_t i = 0; i < part.keys.size(); ++i) {
      if (write.touches_shard[ShardOfHash(HashKey(part.keys[i]), replicas_.size())]) {
        unapplied.push_back(i);
      }
    }
    part.Keep(unapplied);
  }
  return absl::OkStatus();
}

// A client names them in every write, but a shard need hear of each only once. One below its own
// oldest_unfinished stands for all before it too, which may still come even if it has been applied.
void WriteComputer::DropKnownGivenUp(PreparedWrite& write) const {
  std::erase_if(write.given_up, [&](const RequestId& id) {
    for (size_t shard = 0; shard < replicas_.size(); ++shard) {
      if (!write.touches_shard[shard]) continue;
      const absl::StatusOr<bool> applied = replicas_[shard].ledger().HasApplied(id);
      if (applied.ok() && (!*applied || id.sequence < id.oldest_unfinished)) return false;
    }
    return true;
  });
}

absl::StatusOr<storage::LoggedPart> WriteComputer::ComputePart(const PreparedPart& part,
                                                               Deadline deadline) {
  constexpr size_t kFloatsPerHelper = 128 * kKiB;
  const TableInfo& info = part.table->info;
  const uint32_t row_floats = part.op == WriteOp::kErase ? 0 : FullRowFloats(info.spec);
  const size_t given_floats = FloatsOf(part.op, info.spec);
  if (!part.reads_rows() && given_floats == row_floats)
    return storage::LoggedPart{info.generation, row_floats, part.keys, part.given};

  const size_t count = part.keys.size();
  float* const rows =
      computed_.emplace_back(std::make_unique_for_overwrite<float[]>(count * row_floats)).get();
  if (part.reads_rows()) HOTROW_RETURN_IF_ERROR(ReadRows(part, rows, deadline));
  const auto update = [&](size_t begin, size_t end) {
    if (part.op == WriteOp::kAssign) {
      // A count of steps is not worth a read: without other state it starts afresh.
      const bool fresh = !part.reads_rows();
      for (size_t i = begin; i < end; ++i) {
        FitFtrlState(info.spec, &part.given[i * given_floats], rows + i * row_floats);
        float* const state =
            std::copy_n(&part.given[i * given_floats], given_floats, rows + i * row_floats);
        if (fresh) InitState(info.spec, state);
      }
      return absl::OkStatus();
    }
    const std::optional<size_t> bad =
        StepFullRows(info.spec, part.lr, std::span(part.keys).subspan(begin, end - begin),
                     &part.given[begin * given_floats], rows + begin * row_floats);
    if (!bad) return absl::OkStatus();
    return Invalid("table {}: the gradient of key {} is so large that the step gives {}",
                   Quote(info.name), part.keys[begin + *bad],
                   info.spec.dtype == Dtype::kFp32 ? "NaN or infinity"
                                                   : "a value that the table's dtype cannot hold");
  };
  HOTROW_RETURN_IF_ERROR(pool_.RunRanges(count, kFloatsPerHelper / row_floats + 1, count, update));
  return storage::LoggedPart{info.generation, row_floats, part.keys, {rows, count * row_floats}};
}

absl::Status WriteComputer::ReadRows(const PreparedPart& part, float* rows, Deadline deadline) {
  TierHits uncounted;
  HOTROW_RETURN_IF_ERROR(
      tiers_.Read(*part.table, {.columns = Columns::kFullRow, .keys = part.keys, .rows = rows},
                  deadline, uncounted));

  UpdateOverlay();
  const TableInfo& info = part.table->info;
  const size_t row_floats = FullRowFloats(info.spec);
  for (size_t i = 0; i < part.keys.size() && !overlay_.empty(); ++i) {
    const auto found = overlay_.find(std::pair(info.generation, part.keys[i]));
    if (found == overlay_.end()) continue;
    float* const row = rows + i * row_floats;
    if (found->second != nullptr) {
      std::copy_n(found->second, row_floats, row);
    } else {
      InitValues(info.spec, part.keys[i], row);
      InitState(info.spec, row + ValueWords(info.spec));
    }
  }
  return absl::OkStatus();
}

// A row without a time was written before the table had a ttl, at some moment up to now. Giving it
// the latest of those is what makes it safe to add a ttl.
absl::Status WriteComputer::ComputeSweep(PreparedWrite& write, Sweep& sweep,
                                         ComputedWrite& computed, Deadline deadline) {
  const TableInfo& info = sweep.table->info;
  TimedRows& rows = sweep.rows;
  HOTROW_ASSIGN_OR_RETURN(const std::vector<uint8_t> found,
                          tiers_.ReadTimed(*sweep.table, rows, sweep.scanned_after, deadline));
  UpdateOverlay();
  TimedRows erased = {info.generation, 0};
  TimedRows timed = {info.generation, rows.row_floats};
  for (size_t i = 0; i < rows.keys.size(); ++i) {
    const Key key = rows.keys[i];
    if (found[i] == 0 || overlay_.contains(std::pair(info.generation, key))) continue;
    if (rows.times[i] == storage::kUntimed) {
      timed.Add(key, rows.RowAt(i), now_);
    } else if (HasExpired(info.spec, rows.times[i], sweep.wall_clock_ms)) {
      erased.Add(key, nullptr, storage::kUntimed);
    }
  }
  if (!erased.keys.empty()) {
    HOTROW_RETURN_IF_ERROR(judge_.AdmitRows(info, 0, write.touches_shard, computed.lease_events));
  }
  for (TimedRows* const part : {&erased, &timed}) {
    if (part->keys.empty()) continue;
    swept_.push_back(std::make_unique<TimedRows>(std::move(*part)));
    computed.rows.parts.push_back(swept_.back()->AsPart());
  }
  return absl::OkStatus();
}

void WriteComputer::UpdateOverlay() {
  for (const storage::LoggedPart& earlier : not_yet_overlaid_) {
    for (size_t i = 0; i < earlier.keys.size(); ++i) {
      overlay_[{earlier.generation, earlier.keys[i]}] =
          earlier.row_floats != 0 ? &earlier.rows[i * earlier.row_floats] : nullptr;
    }
  }
  not_yet_overlaid_.clear();
}

}  // namespace hotrow::engine
