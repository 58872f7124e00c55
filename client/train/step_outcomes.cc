#include "client/train/step_outcomes.h"

#include "common/status.h"

namespace hotrow::internal {

absl::Status StepOutcomes::CheckGradients(const Turn& turn) {
  HOTROW_ASSIGN_OR_RETURN(auto check, device_.TakeFaults(turn.stream));
  for (checks_.push_back(std::move(check)); !checks_.empty(); checks_.pop_front()) {
    HOTROW_ASSIGN_OR_RETURN(const Faults faults, checks_.front()->Wait(turn.deadline));
    if (faults.non_finite_table) non_finite_table_ = faults.non_finite_table;
  }
  return absl::OkStatus();
}

absl::Status StepOutcomes::NonFiniteError(uint32_t table) const {
  return Invalid(
      "a gradient or a weight for table {} is NaN or infinite; the step's gradients were "
      "discarded, and no row changed",
      Quote(tables_[table].name));
}

absl::Status StepOutcomes::ForgetGradients(StreamHandle stream) {
  checks_.clear();
  non_finite_table_.reset();
  return device_.TakeFaults(stream).status();
}

void StepOutcomes::CountSkipped() {
  ++calls_;
  ++skipped_;
  last_ = StepOutcome::kSkipped;
}

absl::Status StepOutcomes::Expect(bool scaled, StreamHandle stream) {
  HOTROW_ASSIGN_OR_RETURN(auto faults, device_.TakeFaults(stream));
  steps_.push_back({std::move(faults), scaled, ++calls_});
  ++applied_;
  last_ = StepOutcome::kApplied;
  return absl::OkStatus();
}

absl::Status StepOutcomes::Collect(std::optional<Deadline> deadline) {
  absl::Status first;
  for (; !steps_.empty() && (deadline || steps_.front().faults->ready()); steps_.pop_front()) {
    const absl::StatusOr<Faults> faults =
        steps_.front().faults->Wait(deadline.value_or(Deadline::After({})));
    first.Update(faults.ok() ? Judge(steps_.front(), *faults) : faults.status());
    if (!faults.ok()) break;
  }
  return first;
}

absl::Status StepOutcomes::Judge(const Step& step, const Faults& faults) {
  absl::Status status;
  if (faults.non_finite_table) {
    --applied_;
    if (step.number == calls_) last_ = StepOutcome::kSkipped;
    if (step.scaled) {
      ++skipped_;
    } else {
      status = NonFiniteError(*faults.non_finite_table);
    }
  } else if (faults.unstorable) {
    status = Error(absl::StatusCode::kOutOfRange,
                   "the step would have made the row of key {} in table {} overflow; such rows "
                   "were left as they were, and the others took the step",
                   faults.unstorable->key, Quote(tables_[faults.unstorable->table].name));
  }
  return status.ok() || step.number == calls_ ? status : Annotate(status, "in an earlier step");
}

void StepOutcomes::AddStats(TrainerStats& stats) const {
  stats.steps = applied_;
  stats.skipped_steps = skipped_;
}

}  // namespace hotrow::internal
