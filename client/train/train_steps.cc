#include "client/train/train_steps.h"

#include <algorithm>
#include <numeric>

#include "common/status.h"

namespace hotrow::internal {
namespace {

// The cached row of each distinct key of the runs.
std::vector<float*> RowsOfDistinct(std::span<const ReceivedRun> runs, const Distinct& distinct) {
  std::vector<float*> rows;
  rows.reserve(distinct.keys.size());
  const ReceivedRun* run = runs.data();
  size_t run_begin = 0;
  for (const uint32_t position : distinct.first_positions) {
    while (position - run_begin >= run->part.keys.size()) run_begin += (run++)->part.keys.size();
    rows.push_back(run->claim->rows[run->first + position - run_begin]);
  }
  return rows;
}

}  // namespace

size_t TrainSteps::Shares::total() const { return std::reduce(floats.begin(), floats.end()); }

void TrainSteps::Shares::PlaceAt(float* buffer) {
  for (const size_t count : floats) starts.push_back(std::exchange(buffer, buffer + count));
}

TrainSteps::TrainSteps(TrainDevice& device, RankGroup& group, CachedRows& rows,
                       RowPipeline& pipeline, std::span<const TableInfo> tables)
    : device_(device), group_(group), rows_(rows), pipeline_(pipeline), tables_(tables) {
  for (const TableInfo& table : tables) {
    value_words_.push_back(ValueWords(table.spec));
    dims_.push_back(table.spec.dim);
  }
}

TrainSteps::Shares TrainSteps::Asked(const OwnBatch* batch,
                                     std::span<const uint32_t> widths) const {
  Shares shares = {.floats = std::vector<size_t>(group_.size())};
  for (uint32_t rank = 0; batch != nullptr && rank < group_.size(); ++rank) {
    shares.floats[rank] = FloatsOfShare(batch->routes->ShareOf(rank).table_ends, widths);
  }
  return shares;
}

TrainSteps::Shares TrainSteps::Owned(const CallBatches& batches, std::span<const uint32_t> widths) {
  Shares shares;
  for (const std::shared_ptr<HeldClaim>& held : batches.by_rank) {
    shares.floats.push_back(held ? FloatsOfShare(held->claim()->keys.table_ends, widths) : 0);
  }
  return shares;
}

std::vector<RowRun> TrainSteps::ValueRuns(const Claim& claim, float* packed) const {
  std::vector<RowRun> runs;
  const auto add = [&](uint32_t table, uint32_t begin, uint32_t end, size_t at) {
    runs.push_back({{&claim.rows[begin], end - begin}, value_words_[table], packed + at});
  };
  LayOutShare(claim.keys.table_ends, value_words_, add);
  return runs;
}

absl::Status TrainSteps::Swap(const Shares& out, const Shares& in, const Turn& turn) {
  std::vector<Transfer> transfers(group_.size());
  for (size_t rank = 0; rank < transfers.size(); ++rank) {
    transfers[rank] = {out.starts[rank], out.floats[rank] * sizeof(float), in.starts[rank],
                       in.floats[rank] * sizeof(float)};
  }
  return group_.AllToAll(transfers, turn);
}

absl::Status TrainSteps::Forward(const CallBatches& batches,
                                 std::span<const std::span<float>> results, const Turn& turn) {
  if (group_.size() == 1) {
    return rows_.Use(turn.stream, [&] {
      return batches.own->device->Pool(batches.by_rank[0]->claim()->rows, results, turn.stream,
                                       turn.deadline);
    });
  }
  Shares out = Owned(batches, value_words_);
  Shares in = Asked(batches.own.get(), value_words_);
  HOTROW_RETURN_IF_ERROR(owned_.Reserve(out.total()).status());
  HOTROW_RETURN_IF_ERROR(asked_.Reserve(in.total()).status());
  out.PlaceAt(owned_.data());
  in.PlaceAt(asked_.data());
  HOTROW_RETURN_IF_ERROR(rows_.Use(turn.stream, [&] {
    std::vector<RowRun> runs;
    for (size_t rank = 0; rank < group_.size(); ++rank) {
      if (batches.by_rank[rank] == nullptr) continue;
      std::ranges::copy(ValueRuns(*batches.by_rank[rank]->claim(), out.starts[rank]),
                        std::back_inserter(runs));
    }
    return device_.Gather(runs, turn.stream);
  }));
  HOTROW_RETURN_IF_ERROR(Swap(out, in, turn));
  if (batches.own == nullptr) return absl::OkStatus();
  return batches.own->device->Pool(batches.own->routes->Addresses(in.starts, value_words_), results,
                                   turn.stream, turn.deadline);
}

absl::Status TrainSteps::Backward(CallBatches batches,
                                  std::span<const std::span<const float>> gradients,
                                  const Turn& turn) {
  if (kept_.size() == passes_.size()) kept_.emplace_back(device_);
  if (const OwnBatch* const own = batches.own.get()) {
    HOTROW_ASSIGN_OR_RETURN(float* const kept,
                            kept_[passes_.size()].Reserve(own->shape.gradient_floats()));
    HOTROW_RETURN_IF_ERROR(own->device->KeepGradients(gradients, kept, turn.stream));
  }
  passes_.push_back(std::move(batches));
  return absl::OkStatus();
}

absl::Status TrainSteps::Step(std::span<const double> lrs, float divisor, const Turn& turn) {
  if (passes_.empty()) return absl::OkStatus();
  absl::Status status = MergeAndStep(lrs, divisor, turn);
  for (const CallBatches& pass : passes_) {
    for (const std::shared_ptr<HeldClaim>& held : pass.by_rank) {
      if (held != nullptr) pipeline_.MarkStepped(held->claim());
    }
  }
  passes_.clear();
  return status;
}

absl::Status TrainSteps::SendGradients(size_t pass, const Shares& in, const Turn& turn) {
  OwnBatch* const own = passes_[pass].own.get();
  if (group_.size() == 1 && !own->routes) {
    own->routes.emplace(passes_[pass].by_rank[0]->claim()->keys, 1);
  }
  Shares out = Asked(own, dims_);
  HOTROW_RETURN_IF_ERROR(asked_.Reserve(out.total()).status());
  out.PlaceAt(asked_.data());
  if (own != nullptr) {
    HOTROW_RETURN_IF_ERROR(own->device->Sum(
        kept_[pass].data(), own->routes->Addresses(out.starts, dims_), turn.stream));
  }
  return Swap(out, in, turn);
}

absl::StatusOr<TrainSteps::Merged> TrainSteps::Merge(const Turn& turn) {
  if (group_.size() == 1 && passes_.size() == 1) {
    return Merged{passes_[0].own->device.get(), kept_[0].data(),
                  passes_[0].by_rank[0]->claim()->keys};
  }
  size_t floats = 0;
  for (const CallBatches& pass : passes_) floats += Owned(pass, dims_).total();
  HOTROW_ASSIGN_OR_RETURN(float* const received, owned_.Reserve(floats));

  std::vector<ReceivedRun> runs;
  size_t keys = 0;
  for (size_t pass = 0, pass_at = 0; pass < passes_.size(); ++pass) {
    Shares in = Owned(passes_[pass], dims_);
    in.PlaceAt(received + pass_at);
    pass_at += in.total();
    HOTROW_RETURN_IF_ERROR(SendGradients(pass, in, turn));
    for (size_t rank = 0; rank < group_.size(); ++rank) {
      if (passes_[pass].by_rank[rank] == nullptr) continue;
      const Claim& claim = *passes_[pass].by_rank[rank]->claim();
      const auto add = [&](uint32_t table, uint32_t begin, uint32_t end, size_t at) {
        const Feature feature = {tables_[table].name, claim.keys.keys.subspan(begin, end - begin)};
        runs.push_back({{feature, table, in.starts[rank] - received + at}, &claim, begin});
      };
      LayOutShare(claim.keys.table_ends, dims_, add);
      keys += claim.keys.keys.size();
    }
  }
  if (keys > kMaxBatchKeys) {
    return Error(absl::StatusCode::kResourceExhausted,
                 "the step has {} gradients for one rank's rows, but may have {} at most", keys,
                 kMaxBatchKeys);
  }

  std::ranges::stable_sort(runs, {}, [](const ReceivedRun& run) { return run.part.index; });
  std::vector<BatchPart> parts(runs.size());
  std::ranges::transform(runs, parts.begin(), &ReceivedRun::part);
  if (merged_ == nullptr) {
    HOTROW_ASSIGN_OR_RETURN(merged_, device_.NewBatch());
  }
  HOTROW_RETURN_IF_ERROR(merged_->Load(parts, turn.stream));
  HOTROW_ASSIGN_OR_RETURN(const Distinct distinct, merged_->Deduplicate(turn.deadline));
  return Merged{merged_.get(), received, distinct, std::move(runs)};
}

absl::Status TrainSteps::MergeAndStep(std::span<const double> lrs, float divisor,
                                      const Turn& turn) {
  HOTROW_ASSIGN_OR_RETURN(const Merged merged, Merge(turn));
  return rows_.Use(turn.stream, [&] {
    const auto step = [&](std::span<float* const> rows) {
      return merged.batch->Step(merged.gradients, rows, lrs, divisor, turn.stream);
    };
    return merged.batch == merged_.get() ? step(RowsOfDistinct(merged.runs, merged.distinct))
                                         : step(passes_[0].by_rank[0]->claim()->rows);
  });
}

}  // namespace hotrow::internal
