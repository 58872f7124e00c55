#include "hotrow/trainer.h"

#include "python/native/arguments.h"
#include "python/native/bindings.h"
#include "python/native/features.h"
#include "python/native/reports.h"

namespace hotrow::python {
namespace {

using HeldTrainer = const OnDevice<Trainer>&;

OnDevice<Trainer> CreateTrainer(const Held<Store>& store, Argument tables, const nb::dict& given) {
  const std::vector<std::string> names = TextsOf(tables, "a table's name");
  const TrainerOptions options = {
      .cache_bytes = BytesOf(given["cache_size"], "cache_size"),
      .device = TextOf(given["device"], "device"),
      .threads = CountOf(given["threads"], "threads"),
      .publish_interval = Optional(SecondsOf, given["publish_interval"], "publish_interval"),
      .rank = Optional(CountOf, given["rank"], "rank"),
      .world_size = Optional(CountOf, given["world_size"], "world_size"),
      .average_gradients = nb::cast<bool>(given["average_gradients"]),
      .job = Optional(TextOf, given["job"], "job").value_or(""),
      .lease_duration = SecondsOf(given["lease_duration"], "lease_duration"),
      .timeout = TimeoutOf(given["timeout"]),
      .continue_unfinished = nb::cast<bool>(given["continue_unfinished"]),
      .restore = Optional(TextOf, given["restore"], "restore").value_or(""),
      .insecure = nb::cast<bool>(given["insecure"]),
      .host_cache_bytes = Optional(BytesOf, given["host_cache_size"], "host_cache_size")};
  return OnDevice(Call([&] { return store->CreateTrainer(names, options); }));
}

Held<Batch> Prefetch(HeldTrainer trainer, Argument features, Argument stream) {
  const Features inputs(features, trainer.gpu);
  const TrainCallOptions options = {.stream = StreamOf(stream)};
  Batch batch;
  WithoutGil([&] { batch = trainer.held->Prefetch(inputs.get(), options); });
  return Held(std::move(batch));
}

// Forward, Evaluate, Backward or BackwardInPlace.
template <typename Float, auto kMethod>
void WithBatch(HeldTrainer trainer, const Held<Batch>& batch, Argument arrays, Argument timeout,
               Argument stream) {
  const auto rows = RowArraysOf<Float>(arrays, trainer.gpu);
  const TrainCallOptions options = {TimeoutOf(timeout), StreamOf(stream)};
  Call([&] { return ((*trainer.held).*kMethod)(*batch, rows, options); });
}

// AllReduce or Join.
template <auto kMethod>
void WithValues(HeldTrainer trainer, const Array* values, Argument timeout, Argument stream) {
  const auto span = SpanOrEmpty<float>(values, trainer.gpu);
  const TrainCallOptions options = {TimeoutOf(timeout), StreamOf(stream)};
  Call([&] { return ((*trainer.held).*kMethod)(span, options); });
}

template <auto kMethod>
nb::object WithTrainerTimeout(HeldTrainer trainer, Argument timeout) {
  return WithTimeout<Trainer, kMethod>(trainer.held, timeout);
}

// Returns false if the step is known to have been skipped.
bool Step(HeldTrainer trainer, Argument lr, const nb::dict& table_lrs, Argument loss_scale,
          bool skip, bool waits, Argument timeout, Argument stream) {
  StepOptions options = {.lr = Optional(NumberOf, lr, "lr"),
                         .loss_scale = Optional(NumberOf, loss_scale, "loss_scale"),
                         .skip = skip,
                         .timeout = TimeoutOf(timeout),
                         .stream = StreamOf(stream)};
  for (const auto [table, rate] : table_lrs)
    options.table_lrs[TextOf(table, "a table's name")] = NumberOf(rate, "lr");
  if (waits) return Call([&] { return trainer.held->Step(options); }) == StepOutcome::kApplied;
  Call([&] { return trainer.held->QueueStep(options); });
  return !skip;
}

nb::object GradientNorms(HeldTrainer trainer, Argument norm_type, Argument timeout,
                         Argument stream) {
  const double type = NumberOf(norm_type, "norm_type");
  const TrainCallOptions options = {TimeoutOf(timeout), StreamOf(stream)};
  return ToPython(Call([&] { return trainer.held->GradientNorms(type, options); }));
}

void Renorm(HeldTrainer trainer, const Held<Batch>& batch, Argument max_norm, Argument norm_type,
            Argument timeout, Argument stream) {
  const RenormOptions options = {NumberOf(max_norm, "max_norm"), NumberOf(norm_type, "norm_type"),
                                 TimeoutOf(timeout), StreamOf(stream)};
  Call([&] { return trainer.held->Renorm(*batch, options); });
}

uint64_t AwaitedCall(HeldTrainer trainer) {
  uint64_t call = 0;
  WithoutGil([&] { call = trainer.held->awaited_call(); });
  return call;
}

bool Serve(HeldTrainer trainer, uint64_t call) {
  return Call([&] { return trainer.held->Serve(call); });
}

template <auto kMethod>
nb::object WithCheckpointName(HeldTrainer trainer, Argument name, Argument timeout) {
  return WithName<Trainer, kMethod>(trainer.held, name, timeout);
}

}  // namespace

void BindTrainer(nb::module_& module) {
  const nb::class_<Held<Batch>> batch(module, "Batch");
  nb::class_<OnDevice<Trainer>> trainer(module, "Trainer");
  DefineFunction(module, "create_trainer", CreateTrainer);
  trainer.def_prop_ro("rank", [](HeldTrainer self) { return self.held->rank(); });
  trainer.def_prop_ro("world_size", [](HeldTrainer self) { return self.held->world_size(); });
  Define(trainer, "prefetch", Prefetch);
  Define(trainer, "forward", WithBatch<float, &Trainer::Forward>);
  Define(trainer, "evaluate", WithBatch<float, &Trainer::Evaluate>);
  Define(trainer, "backward", WithBatch<const float, &Trainer::Backward>);
  Define(trainer, "backward_in_place", WithBatch<const float, &Trainer::BackwardInPlace>);
  Define(trainer, "gradient_norms", GradientNorms);
  Define(trainer, "renorm", Renorm);
  Define(trainer, "step", Step);
  Define(trainer, "all_reduce", WithValues<&Trainer::AllReduce>);
  Define(trainer, "join", WithValues<&Trainer::Join>);
  Define(trainer, "flush", WithTrainerTimeout<&Trainer::Flush>);
  Define(trainer, "release", WithTrainerTimeout<&Trainer::Release>);
  Define(trainer, "close", WithTrainerTimeout<&Trainer::Close>);
  Define(trainer, "suspend", WithTrainerTimeout<&Trainer::Suspend>);
  Define(trainer, "snapshot", WithCheckpointName<&Trainer::Snapshot>);
  Define(trainer, "resume", WithCheckpointName<&Trainer::Resume>);
  Define(trainer, "awaited_call", AwaitedCall);
  Define(trainer, "serve", Serve);
  Define(trainer, "stats", StatsOf<Trainer>);
}

}  // namespace hotrow::python
