#include <chrono>

#include "hotrow/store.h"
#include "python/native/arguments.h"
#include "python/native/bindings.h"
#include "python/native/features.h"
#include "python/native/reports.h"

namespace hotrow::python {
namespace {

using HeldModelCache = const Held<ModelCache>&;
using HeldServedModel = const Held<ServedModel>&;

nb::object PublishModel(const Held<Store>& store, Argument name, Argument tables, Argument metadata,
                        Argument keep, Argument timeout) {
  const std::string model = TextOf(name, "the model's name");
  const auto by_role = TextsByNameOf(tables, "tables");
  const PublishOptions options = {TextsByNameOf(metadata, "metadata"), CountOf(keep, "keep"),
                                  TimeoutOf(timeout)};
  return ResultOf([&] { return store->PublishModel(model, by_role, options); });
}

nb::object RollbackModel(const Held<Store>& store, Argument name, Argument to, Argument timeout) {
  const std::string model = TextOf(name, "the model's name");
  const RollbackOptions options = {Optional(CountOf, to, "to"), TimeoutOf(timeout)};
  return ResultOf([&] { return store->RollbackModel(model, options); });
}

Held<ModelCache> CreateModelCache(const Held<Store>& store, Argument name, const nb::dict& given) {
  const std::string model = TextOf(name, "the model's name");
  const ModelCacheOptions options = {
      .cache = CacheOptionsOf(given["size"], given["device"], given["max_staleness"],
                              given["outage_staleness"]),
      .poll_interval = SecondsOf(given["poll_interval"], "poll_interval")};
  return Held(Call([&] { return store->CreateModelCache(model, options); }));
}

Held<ServedModel> SwitchModel(HeldModelCache cache, const nb::dict& given) {
  ModelVersion next;
  next.number = CountOf(given["number"], "the version's number");
  next.published += std::chrono::round<std::chrono::milliseconds>(
      SecondsOf(given["published"], "the version's time"));
  next.tables = TextsByNameOf(given["tables"], "tables");
  next.metadata = TextsByNameOf(given["metadata"], "metadata");
  return Held(Call([&] { return cache->Switch(next); }));
}

}  // namespace

void BindModels(nb::module_& module) {
  nb::class_<Held<ServedModel>> served(module, "ServedModel");
  served.def_prop_ro("version", [](HeldServedModel held) { return ToPython(held->version()); });
  served.def_prop_ro("tables", [](HeldServedModel held) { return ToPython(held->tables()); });
  served.def("cache", [](HeldServedModel held) { return OnDevice(held->cache()); });

  nb::class_<Held<ModelCache>> cache(module, "ModelCache");
  cache.def("current",
            [](HeldModelCache held) { return Held(Call([&] { return held->Current(); })); });
  Define(cache, "await_next", WithTimeout<ModelCache, &ModelCache::AwaitNext>);
  Define(cache, "switch", SwitchModel);
  cache.def("status",
            [](HeldModelCache held) { return ResultOf([&] { return held->GetStatus(); }); });

  auto store = BoundClass<Held<Store>>();
  Define(store, "publish_model", PublishModel);
  Define(store, "rollback_model", RollbackModel);
  Define(store, "drop_model", WithName<Store, &Store::DropModel>);
  Define(store, "model", WithName<Store, &Store::GetModel>);
  Define(store, "models", WithTimeout<Store, &Store::ListModels>);
  Define(store, "model_cache", CreateModelCache);
}

}  // namespace hotrow::python
