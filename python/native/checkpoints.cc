#include "hotrow/store.h"
#include "python/native/arguments.h"
#include "python/native/bindings.h"
#include "python/native/features.h"
#include "python/native/reports.h"

namespace hotrow::python {
namespace {

const Store& SaverOf(const Held<Store>& store) { return *store; }
const Trainer& SaverOf(const OnDevice<Trainer>& trainer) { return *trainer.held; }

template <typename Handle>
nb::object SaveCheckpoint(const Handle& handle, Argument name, const nb::dict& given) {
  const std::string checkpoint = TextOf(name, "the checkpoint's name");
  Progress progress(given["progress"]);
  const CheckpointOptions options = {.tables = TextsOf(given["tables"], "a table's name"),
                                     .metadata = TextsByNameOf(given["metadata"], "metadata"),
                                     .keep = CountOf(given["keep"], "keep"),
                                     .keep_prefix = TextOf(given["keep_prefix"], "keep_prefix"),
                                     .progress = ReportTo(progress),
                                     .timeout = TimeoutOf(given["timeout"]),
                                     .paused_jobs = TextsOf(given["paused_jobs"], "a job's name")};
  return ToPython(progress.Run([&] { return SaverOf(handle).Checkpoint(checkpoint, options); }));
}

template <typename Handle>
nb::object RestoreCheckpoint(const Handle& handle, Argument name, const nb::dict& given) {
  const std::string checkpoint = TextOf(name, "the checkpoint's name");
  Progress progress(given["progress"]);
  const RestoreOptions options = {.tables = TextsOf(given["tables"], "a table's name"),
                                  .prefix = TextOf(given["prefix"], "prefix"),
                                  .force = nb::cast<bool>(given["force"]),
                                  .progress = ReportTo(progress),
                                  .timeout = TimeoutOf(given["timeout"])};
  return ToPython(progress.Run([&] { return SaverOf(handle).Restore(checkpoint, options); }));
}

// VerifyCheckpoint or MatchesCheckpoint.
template <auto kMethod>
nb::object ReadCheckpoint(const Held<Store>& store, Argument name, const nb::dict& given) {
  const std::string checkpoint = TextOf(name, "the checkpoint's name");
  Progress progress(given["progress"]);
  const VerifyCheckpointOptions options = {.tables = TextsOf(given["tables"], "a table's name"),
                                           .progress = ReportTo(progress),
                                           .timeout = TimeoutOf(given["timeout"])};
  return ToPython(progress.Run([&] { return ((*store).*kMethod)(checkpoint, options); }));
}

}  // namespace

void BindCheckpoints(nb::module_& /*module*/) {
  auto store = BoundClass<Held<Store>>();
  Define(store, "checkpoint", SaveCheckpoint<Held<Store>>);
  Define(store, "restore", RestoreCheckpoint<Held<Store>>);
  Define(store, "verify_checkpoint", ReadCheckpoint<&Store::VerifyCheckpoint>);
  Define(store, "matches_checkpoint", ReadCheckpoint<&Store::MatchesCheckpoint>);
  Define(store, "checkpoint_info", WithName<Store, &Store::GetCheckpoint>);
  Define(store, "checkpoints", WithTimeout<Store, &Store::ListCheckpoints>);
  Define(store, "delete_checkpoint", WithName<Store, &Store::DeleteCheckpoint>);
  auto trainer = BoundClass<OnDevice<Trainer>>();
  Define(trainer, "checkpoint", SaveCheckpoint<OnDevice<Trainer>>);
  Define(trainer, "restore", RestoreCheckpoint<OnDevice<Trainer>>);
}

}  // namespace hotrow::python
