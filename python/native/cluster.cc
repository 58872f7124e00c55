#include "hotrow/cluster.h"

#include "python/native/arguments.h"
#include "python/native/bindings.h"
#include "python/native/reports.h"

namespace hotrow::python {
namespace {

using HeldCluster = const Held<Cluster>&;

// Drains `node` unless it is None.
nb::object MoveShards(HeldCluster cluster, Argument node, bool dry_run, Argument rate,
                      Argument function, Argument timeout) {
  const std::optional<std::string> drained = Optional(TextOf, node, "node");
  Progress progress(function);
  const auto report = [&](const RebalanceProgress& now) {
    return progress.Report([&] {
      nb::object record = ToPython(now.plan);
      record["unfinished"] = ToPython(std::vector(now.unfinished.begin(), now.unfinished.end()));
      return record;
    });
  };
  const RebalanceOptions options = {dry_run, Optional(BytesOf, rate, "rate").value_or(0), report,
                                    TimeoutOf(timeout)};
  return ToPython(progress.Run(
      [&] { return drained ? cluster->Drain(*drained, options) : cluster->Rebalance(options); }));
}

nb::object Verify(HeldCluster cluster, Argument function, Argument timeout) {
  Progress progress(function);
  const VerifyOptions options = {ReportTo(progress), TimeoutOf(timeout)};
  return ToPython(progress.Run([&] { return cluster->Verify(options); }));
}

nb::object Recover(HeldCluster cluster, bool accept_loss, bool dry_run, Argument timeout) {
  const RecoverOptions options = {accept_loss, dry_run, TimeoutOf(timeout)};
  return ToPython(Call([&] { return cluster->Recover(options); }));
}

}  // namespace

void BindCluster(nb::module_& module) {
  nb::class_<Held<Cluster>> cluster(module, "Cluster");
  Define(cluster, "move_shards", MoveShards);
  Define(cluster, "undrain", WithName<Cluster, &Cluster::Undrain>);
  Define(cluster, "remove", WithName<Cluster, &Cluster::Remove>);
  Define(cluster, "verify", Verify);
  Define(cluster, "recover", Recover);
}

}  // namespace hotrow::python
