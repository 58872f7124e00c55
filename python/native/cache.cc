#include "hotrow/cache.h"

#include "python/native/arguments.h"
#include "python/native/bindings.h"
#include "python/native/features.h"
#include "python/native/reports.h"

namespace hotrow::python {
namespace {

using HeldCache = const OnDevice<Cache>&;

OnDevice<Cache> CreateCache(const Held<Store>& store, Argument tables, Argument size,
                            Argument device, Argument max_staleness, Argument outage_staleness) {
  const std::vector<std::string> names = TextsOf(tables, "a table's name");
  const CacheOptions options = CacheOptionsOf(size, device, max_staleness, outage_staleness);
  return OnDevice(Call([&] { return store->CreateCache(names, options); }));
}

void LookupMany(HeldCache cache, Argument features, Argument rows, const nb::list& found,
                Argument unknown, Argument misses, Argument timeout, Argument stream) {
  const Features inputs(features, cache.gpu);
  const auto results = RowArraysOf<float>(rows, cache.gpu);
  const auto found_spans = SpansOf<uint8_t>(found, cache.gpu);
  std::vector<TableLookup> lookups;
  for (const Feature& in : inputs.get()) {
    const size_t i = lookups.size();
    lookups.push_back({in.table, in.keys, results.at(i),
                       found_spans.empty() ? std::span<uint8_t>() : found_spans.at(i), in.pooling,
                       in.offsets, in.weights});
  }
  const CacheLookupOptions options = {
      .timeout = TimeoutOf(timeout),
      .stream = StreamOf(stream),
      .unknown = ChoiceOf<UnknownKeys>(unknown, "unknown", {"initial", "zeros"}),
      .misses = ChoiceOf<Misses>(misses, "misses", {"fetch", "fetch_or_mask", "async"})};
  Call([&] { return cache.held->LookupMany(lookups, options); });
}

uint64_t SaveHotKeys(HeldCache cache, Argument path) {
  const std::string file = TextOf(path, "path");
  return Call([&] { return cache.held->SaveHotKeys(file); });
}

uint64_t Preload(HeldCache cache, Argument path, Argument timeout) {
  const std::string file = TextOf(path, "path");
  const CallOptions options = {TimeoutOf(timeout)};
  return Call([&] { return cache.held->Preload(file, options); });
}

}  // namespace

void BindCache(nb::module_& module) {
  nb::class_<OnDevice<Cache>> cache(module, "Cache");
  DefineFunction(module, "create_cache", CreateCache);
  Define(cache, "lookup", LookupMany);
  Define(cache, "save_hot_keys", SaveHotKeys);
  Define(cache, "preload", Preload);
  cache.def_prop_ro("changes", [](const OnDevice<Cache>& self) { return self.held->changes(); });
  Define(cache, "stats", StatsOf<Cache>);
}

}  // namespace hotrow::python
