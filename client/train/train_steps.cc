#include "client/train/train_steps.h"

#include <algorithm>
#include <numeric>

#include "common/status.h"

namespace hotrow::internal {
namespace {

// The gradients that one rank has sent for one table in one pass.
struct ReceivedRun {
  BatchPart part;
  SteppedRows::Run keys;
};

void AddKeyCounts(std::span<const uint32_t> table_ends, std::vector<uint64_t>& counts) {
  for (uint32_t table = 0, begin = 0; table < table_ends.size(); begin = table_ends[table++]) {
    counts[table] += table_ends[table] - begin;
  }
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
    shares.floats[rank] = FloatsOfShare(batch->routes->TableEndsOf(rank), widths);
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

absl::Status TrainSteps::AddValueRuns(Claim& claim, float* packed, StreamHandle stream,
                                      std::vector<RowRun>& runs) {
  HOTROW_ASSIGN_OR_RETURN(const auto rows, cache_.Addresses(claim, stream));
  const auto add = [&](uint32_t table, uint32_t begin, uint32_t end, size_t at) {
    runs.push_back({rows.subspan(begin, end - begin), value_words_[table], packed + at});
  };
  LayOutShare(claim.keys.table_ends, value_words_, add);
  return absl::OkStatus();
}

absl::Status TrainSteps::Swap(const Shares& out, const Shares& in, const Turn& turn) {
  std::vector<Transfer> transfers(group_.size());
  for (size_t rank = 0; rank < transfers.size(); ++rank) {
    transfers[rank] = {out.starts[rank], out.floats[rank] * sizeof(float), in.starts[rank],
                       in.floats[rank] * sizeof(float)};
  }
  return group_.AllToAll(transfers, turn);
}

absl::Status TrainSteps::Forward(const CallBatches& batches, std::span<const RowArray> results,
                                 const Turn& turn) {
  if (group_.size() == 1) {
    return cache_.Use(turn.stream, [&]() -> absl::Status {
      HOTROW_ASSIGN_OR_RETURN(const auto rows,
                              cache_.Addresses(*batches.by_rank[0]->claim(), turn.stream));
      return batches.own->device->Pool(rows, results, turn.stream, turn.deadline);
    });
  }
  Shares out = Owned(batches, value_words_);
  Shares in = Asked(batches.own.get(), value_words_);
  HOTROW_RETURN_IF_ERROR(owned_.Reserve(out.total()).status());
  HOTROW_RETURN_IF_ERROR(asked_.Reserve(in.total()).status());
  out.PlaceAt(owned_.data());
  in.PlaceAt(asked_.data());
  HOTROW_RETURN_IF_ERROR(cache_.Use(turn.stream, [&] {
    std::vector<RowRun> runs;
    for (size_t rank = 0; rank < group_.size(); ++rank) {
      if (batches.by_rank[rank] == nullptr) continue;
      HOTROW_RETURN_IF_ERROR(
          AddValueRuns(*batches.by_rank[rank]->claim(), out.starts[rank], turn.stream, runs));
    }
    return device_.Gather(runs, turn.stream);
  }));
  HOTROW_RETURN_IF_ERROR(Swap(out, in, turn));
  if (batches.own == nullptr) return absl::OkStatus();
  const OwnBatch& own = *batches.own;
  HOTROW_ASSIGN_OR_RETURN(
      const auto rows,
      own.device->Addresses(own.routes->Runs(in.starts, value_words_), turn.stream));
  return own.device->Pool(rows, results, turn.stream, turn.deadline);
}

absl::Status TrainSteps::Backward(CallBatches batches, std::span<const ConstRowArray> gradients,
                                  bool may_borrow, const Turn& turn) {
  if (kept_.size() == passes_.size()) kept_.emplace_back(device_);
  Pass pass = {std::move(batches)};
  // Ranks must know of a NaN before they agree on the step, which is when they would read these.
  if (may_borrow && group_.size() == 1 && !gradients.empty() &&
      pass.own->device->Borrow(gradients)) {
    pass.borrowed.assign(gradients.begin(), gradients.end());
  } else if (pass.own != nullptr) {
    HOTROW_ASSIGN_OR_RETURN(float* const kept,
                            kept_[passes_.size()].Reserve(pass.own->shape.gradient_floats()));
    HOTROW_RETURN_IF_ERROR(pass.own->device->KeepGradients(gradients, kept, turn.stream));
  }
  passes_.push_back(std::move(pass));
  return absl::OkStatus();
}

Gradients TrainSteps::GradientsOf(size_t pass) const {
  const std::vector<ConstRowArray>& borrowed = passes_[pass].borrowed;
  return borrowed.empty() ? Gradients{.kept = kept_[pass].data()} : Gradients{.borrowed = borrowed};
}

absl::Status TrainSteps::PrepareStep(const CallBatches& batches, Deadline deadline) {
  if (!cache_.commits_steps()) return absl::OkStatus();
  std::vector<uint64_t> counts(tables_.size());
  for (const std::shared_ptr<HeldClaim>& held : batches.by_rank) {
    if (held != nullptr) AddKeyCounts(held->claim()->keys.table_ends, counts);
  }
  return ProvideSpares(counts, deadline);
}

absl::Status TrainSteps::PrepareStep(const Merged& merged, Deadline deadline) {
  std::vector<uint64_t> counts(tables_.size());
  AddKeyCounts(merged.rows.distinct.table_ends, counts);
  return ProvideSpares(counts, deadline);
}

absl::Status TrainSteps::ProvideSpares(std::span<const uint64_t> counts, Deadline deadline) {
  if (cache_.HasSpares(counts)) return absl::OkStatus();
  const auto add = [&rows = rows_, counts = std::vector(counts.begin(), counts.end())](
                       Deadline by) { return rows.AddSpares(counts, by); };
  return pipeline_.Await(add, deadline);
}

absl::Status TrainSteps::Step(const Merged& merged, std::span<const double> lrs, float divisor,
                              const Turn& turn) {
  const auto step = [&](std::span<float* const> rows, std::span<float*> stepped) {
    return merged.batch->Step(merged.gradients, rows, stepped, lrs, divisor, turn.stream);
  };
  absl::Status status =
      cache_.Use(turn.stream, [&] { return cache_.Step(merged.rows, turn.stream, step); });
  for (const CallBatches& pass : passes_) {
    for (const std::shared_ptr<HeldClaim>& held : pass.by_rank) {
      if (held != nullptr && !cache_.commits_steps()) pipeline_.MarkDirty(held->claim(), {});
    }
  }
  passes_.clear();
  return status;
}

absl::Status TrainSteps::SendGradients(size_t pass, const Shares& in, const Turn& turn) {
  OwnBatch* const own = passes_[pass].own.get();
  if (group_.size() == 1 && !own->routes) {
    own->routes = KeyRoutes::OfLoneRank(passes_[pass].by_rank[0]->claim()->keys.table_ends);
  }
  Shares out = Asked(own, dims_);
  HOTROW_RETURN_IF_ERROR(asked_.Reserve(out.total()).status());
  out.PlaceAt(asked_.data());
  if (own != nullptr) {
    HOTROW_ASSIGN_OR_RETURN(
        const auto sums, own->device->Addresses(own->routes->Runs(out.starts, dims_), turn.stream));
    HOTROW_RETURN_IF_ERROR(own->device->Sum(GradientsOf(pass), sums, turn.stream));
  }
  return Swap(out, in, turn);
}

absl::StatusOr<TrainSteps::Merged> TrainSteps::Merge(const Turn& turn) {
  if (group_.size() == 1 && passes_.size() == 1) {
    Claim* const claim = passes_[0].by_rank[0]->claim().get();
    return Merged{passes_[0].own->device.get(), GradientsOf(0), {claim, {}, claim->keys}};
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
      Claim& claim = *passes_[pass].by_rank[rank]->claim();
      const auto add = [&](uint32_t table, uint32_t begin, uint32_t end, size_t at) {
        const Feature feature = {tables_[table].name, claim.keys.keys.subspan(begin, end - begin)};
        runs.push_back(
            {{feature, table, in.starts[rank] - received + at}, {&claim, begin, end - begin}});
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
  Merged merged = {merged_.get(), {.kept = received}, {.distinct = distinct}};
  for (const ReceivedRun& run : runs) merged.rows.runs.push_back(run.keys);
  return merged;
}

}  // namespace hotrow::internal
