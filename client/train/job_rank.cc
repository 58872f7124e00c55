#include "client/train/job_rank.h"

#include "client/train/messages.h"
#include "client/train/norms.h"

namespace hotrow::internal {
namespace {

Turn NextTurn(const TrainRequest& request) {
  return {request.stream, Deadline::After(request.timeout)};
}

// A read gives up after the store's time-out, which may be shorter than the call's.
absl::Status KeepReading(Deadline deadline, absl::FunctionRef<absl::Status()> read) {
  for (;;) {
    absl::Status status = read();
    if (!absl::IsDeadlineExceeded(status) || deadline.expired()) return status;
  }
}

bool Flushes(TrainCall call) {
  return call == TrainCall::kFlush || call == TrainCall::kRelease || call == TrainCall::kClose ||
         call == TrainCall::kCheckpoint || call == TrainCall::kSnapshot ||
         call == TrainCall::kRestore || call == TrainCall::kResume;
}

// Found once the ranks have agreed on the call, a wrong array would end the job.
absl::Status CheckArrays(const TrainDevice& device, const TrainRequest& request) {
  for (const auto& rows : request.results) HOTROW_RETURN_IF_ERROR(device.CheckArray(rows, "rows"));
  for (const auto& gradients : request.gradients) {
    HOTROW_RETURN_IF_ERROR(device.CheckArray(gradients, "gradients"));
  }
  return device.CheckArray(request.values, "values");
}

}  // namespace

absl::StatusOr<std::unique_ptr<JobRank>> JobRank::Start(Session& session,
                                                        const std::vector<std::string>& tables,
                                                        const TrainerOptions& options) {
  HOTROW_ASSIGN_OR_RETURN(JobSetup setup, SetUpJob(session, tables, options));
  auto job = std::make_unique<JobSetup>(std::move(setup));
  HOTROW_ASSIGN_OR_RETURN(
      auto rows, CachedRows::Create(session, *job->cache, job->tables, options.cache_bytes));
  HOTROW_ASSIGN_OR_RETURN(auto last_call, job->device->NewMarker());
  return std::unique_ptr<JobRank>(
      new JobRank(session, options, std::move(job), std::move(rows), std::move(last_call)));
}

JobRank::JobRank(Session& session, const TrainerOptions& options, std::unique_ptr<JobSetup> job,
                 std::unique_ptr<CachedRows> rows, std::unique_ptr<Marker> last_call)
    : session_(session),
      average_(options.average_gradients),
      continues_unfinished_(options.continue_unfinished),
      setup_(std::move(job)),
      last_call_(std::move(last_call)),
      rows_(std::move(rows)),
      pipeline_(*rows_, options.publish_interval, options.timeout.value_or(session.timeout())),
      batches_(*job_.device, pipeline_, job_.tables, group_.size()),
      steps_(*job_.device, group_, *rows_, pipeline_, job_.tables),
      outcomes_(*job_.device, job_.tables) {}

TrainerStats JobRank::stats() const {
  TrainerStats stats = {
      .device = job_.device->name(), .warning = job_.warning, .sent_bytes = group_.sent_bytes()};
  outcomes_.AddStats(stats);
  rows_->AddStats(stats);
  pipeline_.AddStats(stats);
  return stats;
}

void JobRank::Prefetch(uint64_t number, std::span<const Feature> features, StreamHandle stream) {
  const absl::Status usable = job_.device->CheckStream(stream);
  batches_.Add(number, features, usable.ok() ? last_call_->Precede(stream) : usable, stream);
  if (usable.ok()) batches_.Find(number)->status.Update(last_call_->Set(stream));
}

absl::Status JobRank::CheckForwarded(const OwnBatch& batch) const {
  if (batch.forwarded_under != 0 && batch.forwarded_under == lease_) return absl::OkStatus();
  return absl::FailedPreconditionError(
      batch.forwarded_under == 0
          ? "Backward needs a Forward of the same batch before it, and Evaluate is none"
          : "the batch's Forward was before Release or Restore, so Backward needs another");
}

absl::Status JobRank::Run(TrainRequest& request) {
  // The others are not told, as even a word to them would go into the stream's capture.
  absl::Status usable = job_.device->CheckStream(request.stream);
  if (absl::IsInvalidArgument(usable)) return usable;
  request.note.status.Update(CheckArrays(*job_.device, request));
  request.note.status.Update(last_call_->Precede(request.stream));
  absl::Status status = AgreeAndCarryOut(request);
  status.Update(last_call_->Set(request.stream));
  if (status.ok() && Flushes(request.note.intent.call)) {
    status = outcomes_.Collect(NextTurn(request).deadline);
  }
  return status;
}

absl::Status JobRank::AgreeAndCarryOut(TrainRequest& request) {
  const TrainCall call = request.note.intent.call;
  if (call == TrainCall::kSnapshot && request.note.status.ok() &&
      request.note.intent.checkpoint == last_snapshot_) {
    return last_snapshot_status_;
  }
  ending_ = request.note.suspends ? Ending::kSuspended : Ending::kFinished;
  for (;;) {
    const Turn turn = NextTurn(request);
    const absl::StatusOr<Agreed> agreed = Agree(request, turn);
    if (!agreed.ok()) {
      return call == TrainCall::kClose ? CloseAlone(request, agreed.status()) : agreed.status();
    }
    // Ranks that came at different times must have like deadlines, or while one still waits for
    // the store, another would take it for stalled.
    absl::Status status = CarryOut(*agreed, request, group_.size() == 1 ? turn : NextTurn(request));
    if (call == TrainCall::kServe) return status;
    const bool has_served =
        MayBeAlone(agreed->intent.call) || agreed->intent.call == TrainCall::kServe;
    if (has_served && agreed->intent != request.note.intent) continue;
    if (!status.ok() || agreed->intent.call == call) return status;
    if (finished_) {
      return Error(absl::StatusCode::kAborted, "rank {} closed the job without joining",
                   last_leader_);
    }
  }
}

absl::StatusOr<JobRank::Agreed> JobRank::Agree(const TrainRequest& request, const Turn& turn) {
  HOTROW_RETURN_IF_ERROR(group_.broken());
  RankNote note = request.note;
  const Turn own_turn = {turn.stream, OwnShareOf(turn.deadline)};
  std::vector<std::string> news(group_.size());
  const absl::Status told = batches_.AppendNews(news, own_turn);
  note.status.Update(rows_->failure());
  if (note.batch != 0) {
    const std::shared_ptr<OwnBatch> batch = batches_.Find(note.batch);
    note.status.Update(batch->status);
    if (!batch->routes) note.status.Update(told);
  }
  if ((note.intent.call == TrainCall::kStep || note.intent.call == TrainCall::kJoin) &&
      !steps_unchecked()) {
    note.status.Update(outcomes_.CheckGradients(own_turn));
    note.non_finite_table = outcomes_.non_finite_table();
  }
  std::string head;
  AppendNote(note, head);
  for (std::string& message : news) message.insert(0, head);
  if (MayBeAlone(note.intent.call)) awaited_round_ = next_round_;
  auto exchanged =
      group_.Exchange(std::move(news), {turn.stream, Deadline::After(request.wait_for_ranks)});
  awaited_round_ = 0;
  ++next_round_;
  HOTROW_ASSIGN_OR_RETURN(const auto messages, std::move(exchanged));

  Agreed agreed = {.notes = std::vector<RankNote>(group_.size())};
  std::vector<Decoder> in(messages.begin(), messages.end());
  for (uint32_t rank = 0; rank < group_.size(); ++rank) {
    if (!ReadNote(in[rank], job_.tables.size(), agreed.notes[rank])) {
      return group_.BreakOn(Garbled(rank));
    }
  }
  HOTROW_RETURN_IF_ERROR(group_.BreakOn(batches_.HearNews(in)));
  HOTROW_ASSIGN_OR_RETURN(const uint32_t leader, FindLeader(agreed.notes, job_.tables));
  agreed.intent = agreed.notes[leader].intent;
  if (agreed.intent.call != TrainCall::kJoin && agreed.intent.call != TrainCall::kServe)
    last_leader_ = leader;
  // The batches of ranks that serve a call are for their own.
  for (RankNote& other : agreed.notes) {
    if (other.intent != agreed.intent) other.batch = 0;
  }
  return agreed;
}

absl::Status JobRank::CarryOut(const Agreed& agreed, TrainRequest& request, const Turn& turn) {
  switch (agreed.intent.call) {
    case TrainCall::kForward:
    case TrainCall::kEvaluate:
    case TrainCall::kRenorm:
      return Forward(agreed, request, turn);
    case TrainCall::kBackward: {
      absl::StatusOr<CallBatches> named = batches_.Named(agreed.notes, group_.rank());
      if (!named.ok()) return group_.BreakOn(named.status());
      return group_.BreakOn(
          steps_.Backward(*std::move(named), request.gradients, request.in_place, turn));
    }
    case TrainCall::kGradientNorms:
      return GradientNorms(agreed.intent.norm_type, request, turn);
    case TrainCall::kStep:
      return Step(agreed, request, turn);
    case TrainCall::kAllReduce: {
      const bool joined = request.note.intent.call == TrainCall::kJoin;
      return group_.AllReduce(joined ? nullptr : request.values.data(), agreed.intent.values,
                              average_ ? group_.size() : 1, turn);
    }
    case TrainCall::kJoin:
      return group_.Broadcast(request.values, last_leader_, turn);
    case TrainCall::kServe:  // The call that was to be served has been given up.
      return absl::OkStatus();
    case TrainCall::kFlush:
      return Flush(request);
    case TrainCall::kCheckpoint:
      return Checkpoint(agreed.intent.checkpoint, request);
    case TrainCall::kSnapshot:
      return Snapshot(agreed.intent.checkpoint, request);
    case TrainCall::kRestore:
    case TrainCall::kResume:
      return Restore(agreed.intent.checkpoint, agreed.intent.call == TrainCall::kResume, request);
    case TrainCall::kRelease:
      if (!steps_.has_gradients()) return Release(request);
      return absl::FailedPreconditionError(
          "gradients await a step: take it, or skip it, before Release");
    case TrainCall::kClose:
      if (std::ranges::any_of(agreed.notes, &RankNote::suspends)) ending_ = Ending::kSuspended;
      return Close(request);
  }
  return Garbled(last_leader_);
}

// A rank that waits for the store leaves itself time to tell the others how that ended.
Deadline JobRank::OwnShareOf(Deadline deadline) const {
  return group_.size() == 1 ? deadline : Deadline::After(deadline.remaining() / 4 * 3);
}

absl::Status JobRank::Forward(const Agreed& agreed, const TrainRequest& request, const Turn& turn) {
  const bool train = agreed.intent.call != TrainCall::kEvaluate;
  const absl::StatusOr<CallBatches> named = batches_.Named(agreed.notes, group_.rank());
  if (!named.ok()) return group_.BreakOn(named.status());
  if (request.note.intent == agreed.intent) job_.device->FreeRetired();
  HOTROW_RETURN_IF_ERROR(group_.Settle(AwaitRows(*named, train, OwnShareOf(turn.deadline)), turn));
  if (train && !reads_under_lease_) HOTROW_RETURN_IF_ERROR(TakeLease(turn));
  if (agreed.intent.call == TrainCall::kRenorm) {
    return group_.BreakOn(
        steps_.Renorm(*named, agreed.intent.max_norm, agreed.intent.norm_type, turn));
  }
  HOTROW_RETURN_IF_ERROR(group_.BreakOn(steps_.Forward(*named, request.results, turn)));
  if (train && named->own != nullptr) named->own->forwarded_under = lease_;
  return absl::OkStatus();
}

absl::Status JobRank::AwaitRows(const CallBatches& batches, bool train, Deadline deadline) {
  std::vector<std::shared_ptr<Claim>> claims;
  for (const std::shared_ptr<HeldClaim>& held : batches.by_rank) {
    if (held == nullptr) continue;
    HOTROW_RETURN_IF_ERROR(KeepReading(deadline, [&] { return held->AwaitAdmission(deadline); }));
    claims.push_back(held->claim());
  }
  if (train) return KeepReading(deadline, [&] { return steps_.PrepareStep(batches, deadline); });
  if (reads_under_lease_) return absl::OkStatus();
  const auto read = [this, claims](Deadline by) { return rows_->Read(claims, by); };
  for (;;) {
    absl::Status status = KeepReading(deadline, [&] { return pipeline_.Await(read, deadline); });
    if (!absl::IsNotFound(status) || lease_ != 0) return status;
    HOTROW_ASSIGN_OR_RETURN(const bool followed, FollowTables(deadline));
    if (!followed) return status;
  }
}

absl::Status JobRank::TakeLease(const Turn& turn) {
  if (lease_ == 0) {
    const Deadline own_deadline = OwnShareOf(turn.deadline);
    HOTROW_RETURN_IF_ERROR(group_.Settle(FollowTables(own_deadline).status(), turn));
    absl::Status taken;
    if (group_.rank() == 0) {
      // After a Release that failed, the unfinished job may be this one.
      auto keeper = LeaseKeeper::Take(
          session_, job_.tables, job_.lease, continues_unfinished_ || keeper_ != nullptr,
          [this](const absl::Status& why) { rows_->Fail(why); }, OwnShareOf(turn.deadline));
      taken = keeper.status();
      if (taken.ok()) keeper_ = *std::move(keeper);
    }
    HOTROW_RETURN_IF_ERROR(group_.Settle(taken, turn));
    const std::string token(BytesOf(keeper_ == nullptr ? uint64_t{0} : keeper_->token()));
    HOTROW_ASSIGN_OR_RETURN(const auto tokens,
                            group_.Exchange(std::vector(group_.size(), token), turn));
    if (!Decoder(tokens[0]).Read(lease_)) return group_.BreakOn(Garbled(0));
  }
  const auto begin = [this, lease = lease_](Deadline by) { return rows_->BeginLease(lease, by); };
  const Deadline deadline = OwnShareOf(turn.deadline);
  HOTROW_RETURN_IF_ERROR(
      group_.Settle(KeepReading(deadline, [&] { return pipeline_.Await(begin, deadline); }), turn));
  reads_under_lease_ = true;
  return absl::OkStatus();
}

absl::Status JobRank::GradientNorms(double norm_type, const TrainRequest& request,
                                    const Turn& turn) {
  const absl::StatusOr<std::vector<double>> own = steps_.GradientNorms(norm_type, turn);
  if (!own.ok()) return group_.BreakOn(own.status());
  std::string message;
  AppendCounted(*own, message);
  HOTROW_ASSIGN_OR_RETURN(const auto messages,
                          group_.Exchange(std::vector(group_.size(), message), turn));
  // Each key has one owner, so a table's norm is the norm of the owners' norms.
  std::vector<std::vector<double>> by_table(own->size());
  for (uint32_t rank = 0; rank < group_.size(); ++rank) {
    Decoder in(messages[rank]);
    std::vector<double> theirs;
    if (!ReadCounted(in, theirs) || theirs.size() != by_table.size()) {
      return group_.BreakOn(Garbled(rank));
    }
    for (size_t table = 0; table < theirs.size(); ++table) by_table[table].push_back(theirs[table]);
  }
  if (request.norms == nullptr) return absl::OkStatus();
  request.norms->clear();
  for (const std::vector<double>& norms : by_table) {
    request.norms->push_back(NormOf<double>(norms, norm_type) / (average_ ? group_.size() : 1));
  }
  return absl::OkStatus();
}

absl::Status JobRank::Step(const Agreed& agreed, TrainRequest& request, const Turn& turn) {
  const Intent& intent = agreed.intent;
  const auto faulty = std::ranges::find_if(
      agreed.notes, [](const RankNote& note) { return note.non_finite_table.has_value(); });
  const bool asked_to_skip = std::ranges::any_of(agreed.notes, &RankNote::skip);
  if (asked_to_skip || faulty != agreed.notes.end()) {
    HOTROW_RETURN_IF_ERROR(group_.BreakOn(DiscardGradients(turn.stream)));
    if (!asked_to_skip && intent.loss_scale == 0) {
      return OfRank(faulty - agreed.notes.begin(), group_.size(),
                    outcomes_.NonFiniteError(*faulty->non_finite_table));
    }
    outcomes_.CountSkipped();
  } else {
    if (steps_.has_gradients()) HOTROW_RETURN_IF_ERROR(StepRows(intent, turn));
    HOTROW_RETURN_IF_ERROR(group_.BreakOn(outcomes_.Expect(intent.loss_scale != 0, turn.stream)));
  }
  const bool waits = request.waits || !steps_unchecked();
  const absl::Status collected =
      outcomes_.Collect(waits ? std::optional(OwnShareOf(turn.deadline)) : std::nullopt);
  request.outcome = outcomes_.last();
  return request.outcome == StepOutcome::kSkipped ? collected : group_.Settle(collected, turn);
}

// After a time-out, or while the cache cannot get ready, the gradients stay for a repeated call.
absl::Status JobRank::StepRows(const Intent& intent, const Turn& turn) {
  const absl::StatusOr<TrainSteps::Merged> merged = steps_.Merge(turn);
  if (absl::IsDeadlineExceeded(merged.status())) return group_.BreakOn(merged.status());
  if (merged.ok() && steps_.needs_preparing()) {
    HOTROW_RETURN_IF_ERROR(
        group_.Settle(steps_.PrepareStep(*merged, OwnShareOf(turn.deadline)), turn));
  }
  std::vector<double> lrs = intent.lrs;
  lrs.resize(job_.tables.size(), intent.lrs[0]);
  const double scale = intent.loss_scale != 0 ? intent.loss_scale : 1;
  const auto divisor = static_cast<float>(scale * (average_ ? group_.size() : 1));
  const absl::Status stepped =
      merged.ok() ? steps_.Step(*merged, lrs, divisor, turn) : merged.status();
  if (!stepped.ok()) DiscardGradients(turn.stream).IgnoreError();
  return group_.BreakOn(stepped);
}

absl::Status JobRank::DiscardGradients(StreamHandle stream) {
  steps_.DiscardGradients();
  return outcomes_.ForgetGradients(stream);
}

// A large cache may need many time-outs' worth, so this goes on while the store takes rows.
absl::Status JobRank::WriteRows(const TrainRequest& request, bool together) {
  for (;;) {
    const Turn turn = NextTurn(request);
    const uint64_t written = stats().written_rows;
    absl::Status status = pipeline_.Await([this](Deadline by) { return rows_->Flush(by); },
                                          OwnShareOf(turn.deadline));
    if (absl::IsDeadlineExceeded(status) && stats().written_rows > written) {
      status = absl::AbortedError("there is more to write");
    }
    if (together) status = group_.Settle(status, turn);
    if (!absl::IsAborted(status) || (together && !group_.broken().ok())) return status;
  }
}

absl::Status JobRank::Flush(const TrainRequest& request) {
  if (lease_ == 0) return absl::OkStatus();
  HOTROW_RETURN_IF_ERROR(WriteRows(request, /*together=*/true));
  const Turn turn = NextTurn(request);
  const auto sync = [&]() -> absl::Status {
    HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_.Begin({}));
    return call.backend().Flush(OwnShareOf(turn.deadline));
  };
  return group_.Settle(group_.rank() == 0 ? sync() : absl::OkStatus(), turn);
}

absl::Status JobRank::Release(const TrainRequest& request) {
  HOTROW_RETURN_IF_ERROR(Flush(request));
  reads_under_lease_ = false;
  const Turn turn = NextTurn(request);
  const auto end = [this](Deadline /*by*/) {
    rows_->EndLease();
    return absl::OkStatus();
  };
  absl::Status status;
  if (std::exchange(lease_, 0) != 0) status = pipeline_.Await(end, OwnShareOf(turn.deadline));
  // The keeper stays until the store has heard, so that a call which failed can be repeated.
  if (keeper_ != nullptr) status.Update(keeper_->End(ending_, OwnShareOf(turn.deadline)));
  if (status.ok()) keeper_.reset();
  return group_.Settle(status, turn);
}

absl::Status JobRank::Close(const TrainRequest& request) {
  absl::Status status = Release(request);
  if (lease_ != 0 && (IsFinal(status) || !group_.broken().ok())) return CloseAlone(request, status);
  finished_ = lease_ == 0;
  return status;
}

// If the ranks cannot close together, each still saves its rows. The lease is then left to lapse,
// since others may be writing under it.
absl::Status JobRank::CloseAlone(const TrainRequest& request, const absl::Status& why) {
  const absl::Status written = WriteRows(request, /*together=*/false);
  finished_ = written.ok() || !rows_->failure().ok();
  if (finished_ && group_.size() == 1 && keeper_ != nullptr) {
    keeper_->End(written.ok() ? ending_ : Ending::kUnfinished, NextTurn(request).deadline)
        .IgnoreError();
  }
  if (finished_) return why;
  return Annotate(written, fmt::format("{}; the trainer stays open", Message(why)));
}

}  // namespace hotrow::internal
