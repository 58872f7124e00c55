#include "hotrow/store.h"
#include "python/native/bindings.h"
#include "python/native/reports.h"

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro's signature.
NB_MODULE(_native, module) {
  namespace python = hotrow::python;
  // Handles that daemon threads or other modules hold at exit are no fault.
  nanobind::set_leak_warnings(false);
  python::SetUpCalls();
  module.attr("VERSION") = python::ToPython(hotrow::Version());
  python::DefineFunction(module, "give_up_at_exit", python::GiveUpAtExit);
  python::BindArrays(module);
  python::BindTensors(module);
  python::BindStore(module);
  python::BindTable(module);
  python::BindCache(module);
  python::BindTrainer(module);
  python::BindCluster(module);
  python::BindCheckpoints(module);
  python::BindTransfers(module);
  python::BindModels(module);
  python::BindMetrics(module);
}
