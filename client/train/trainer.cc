#include "hotrow/trainer.h"

#include "client/train/trainer_core.h"
#include "hotrow/store.h"

namespace hotrow {

using internal::TrainCall;

absl::StatusOr<Trainer> Store::CreateTrainer(const std::vector<std::string>& tables,
                                             const TrainerOptions& options) const {
  HOTROW_ASSIGN_OR_RETURN(auto core, internal::TrainerCore::Create(session_, tables, options));
  if (!options.restore.empty()) HOTROW_RETURN_IF_ERROR(core->Restore(options.restore, {}).status());
  return Trainer(std::move(core));
}

uint32_t Trainer::rank() const { return core_->rank(); }

uint32_t Trainer::world_size() const { return core_->world_size(); }

Batch Trainer::Prefetch(const std::vector<Feature>& features,
                        const TrainCallOptions& options) const {
  return core_->Prefetch(features, options.stream);
}

absl::Status Trainer::Forward(const Batch& batch, const ArrayList<RowArray>& rows,
                              const TrainCallOptions& options) const {
  return core_->Forward(TrainCall::kForward, batch, rows, options);
}

absl::Status Trainer::Evaluate(const Batch& batch, const ArrayList<RowArray>& rows,
                               const TrainCallOptions& options) const {
  return core_->Forward(TrainCall::kEvaluate, batch, rows, options);
}

absl::Status Trainer::Backward(const Batch& batch, const ArrayList<ConstRowArray>& gradients,
                               const TrainCallOptions& options) const {
  return core_->Backward(batch, gradients, /*in_place=*/false, options);
}

absl::Status Trainer::BackwardInPlace(const Batch& batch, const ArrayList<ConstRowArray>& gradients,
                                      const TrainCallOptions& options) const {
  return core_->Backward(batch, gradients, /*in_place=*/true, options);
}

absl::StatusOr<std::vector<double>> Trainer::GradientNorms(double norm_type,
                                                           const TrainCallOptions& options) const {
  return core_->GradientNorms(norm_type, options);
}

absl::Status Trainer::Renorm(const Batch& batch, const RenormOptions& options) const {
  return core_->Renorm(batch, options);
}

absl::StatusOr<StepOutcome> Trainer::Step(const StepOptions& options) const {
  return core_->Step(options, /*waits=*/true);
}

absl::Status Trainer::QueueStep(const StepOptions& options) const {
  return core_->Step(options, /*waits=*/false).status();
}

absl::Status Trainer::AllReduce(std::span<float> values, const TrainCallOptions& options) const {
  return core_->Plain(TrainCall::kAllReduce, values, options);
}

absl::Status Trainer::Join(std::span<float> dense_weights, const TrainCallOptions& options) const {
  return core_->Plain(TrainCall::kJoin, dense_weights, options);
}

absl::Status Trainer::Flush(const CallOptions& options) const {
  return core_->Plain(TrainCall::kFlush, {}, {options.timeout});
}

absl::StatusOr<CheckpointInfo> Trainer::Checkpoint(std::string_view name,
                                                   const CheckpointOptions& options) const {
  return core_->Checkpoint(name, options);
}

absl::StatusOr<CheckpointInfo> Trainer::Restore(std::string_view name,
                                                const RestoreOptions& options) const {
  return core_->Restore(name, options);
}

absl::Status Trainer::Snapshot(std::string_view name, const CallOptions& options) const {
  return core_->Snapshot(name, options.timeout);
}

absl::Status Trainer::Resume(std::string_view name, const CallOptions& options) const {
  return core_->Resume(name, options.timeout);
}

absl::Status Trainer::Release(const CallOptions& options) const {
  return core_->Plain(TrainCall::kRelease, {}, {options.timeout});
}

absl::Status Trainer::Close(const CallOptions& options) const {
  return core_->Close(options.timeout);
}

absl::Status Trainer::Suspend(const CallOptions& options) const {
  return core_->End(/*suspends=*/true, options.timeout);
}

uint64_t Trainer::awaited_call() const { return core_->awaited_call(); }

absl::StatusOr<bool> Trainer::Serve(uint64_t call) const { return core_->Serve(call); }

TrainerStats Trainer::stats() const { return core_->stats(); }

}  // namespace hotrow
