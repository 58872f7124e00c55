#ifndef HOTROW_CLIENT_TRAIN_STEP_OUTCOMES_H_
#define HOTROW_CLIENT_TRAIN_STEP_OUTCOMES_H_

#include <atomic>
#include <deque>
#include <memory>
#include <optional>
#include <span>

#include "client/train/rank_group.h"
#include "client/train/train_device.h"
#include "common/backend.h"

namespace hotrow::internal {

// Learns from the device how a rank's steps went, which may be some steps later, and counts them.
// One thread at a time, except for AddStats.
class StepOutcomes {
 public:
  StepOutcomes(TrainDevice& device, std::span<const TableInfo> tables)
      : device_(device), tables_(tables) {}

  // Waits to learn whether the gradients that await a step have a NaN or an infinity.
  absl::Status CheckGradients(const Turn& turn);
  std::optional<uint32_t> non_finite_table() const { return non_finite_table_; }
  absl::Status NonFiniteError(uint32_t table) const;
  // So that faults in gradients which were discarded fail no step.
  absl::Status ForgetGradients(StreamHandle stream);

  void CountSkipped();
  // Counts a step that has just been queued. If it is `scaled`, a NaN skips it without an error.
  absl::Status Expect(bool scaled, StreamHandle stream);
  // Gives the first error among the steps that are over. With a deadline it waits for all.
  absl::Status Collect(std::optional<Deadline> deadline);
  StepOutcome last() const { return last_; }  // As far as is known.

  void AddStats(TrainerStats& stats) const;

 private:
  struct Step {
    std::unique_ptr<QueuedFaults> faults;
    bool scaled;
    uint64_t number;
  };

  absl::Status Judge(const Step& step, const Faults& faults);

  TrainDevice& device_;
  const std::span<const TableInfo> tables_;
  std::deque<std::unique_ptr<QueuedFaults>> checks_;  // Several if some have timed out.
  std::optional<uint32_t> non_finite_table_;
  std::deque<Step> steps_;
  uint64_t calls_ = 0;  // Steps, whether skipped or not.
  StepOutcome last_ = StepOutcome::kSkipped;
  std::atomic<uint64_t> applied_{0};
  std::atomic<uint64_t> skipped_{0};
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_STEP_OUTCOMES_H_
