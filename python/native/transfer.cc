#include "hotrow/transfer.h"

#include "hotrow/store.h"
#include "python/native/arguments.h"
#include "python/native/array.h"
#include "python/native/bindings.h"
#include "python/native/reports.h"

namespace hotrow::python {
namespace {

using HeldLoader = const Held<TableLoader>&;

FileFormat FormatOf(Argument value, std::string_view name) {
  return Check(ParseFileFormat(TextOf(value, name)));
}

nb::object ImportTable(const Held<Store>& store, Argument name, Argument path,
                       const nb::dict& given) {
  const std::string table = TextOf(name, "the table's name");
  const std::string file = TextOf(path, "path");
  Progress progress(given["progress"]);
  const ImportOptions options = {
      .format = Optional(FormatOf, given["format"], "format"),
      .mode = ChoiceOf<ImportMode>(given["mode"], "mode", {"create", "merge", "replace"}),
      .force = nb::cast<bool>(given["force"]),
      .settings = TextsByNameOf(given["settings"], "settings"),
      .name = Optional(TextOf, given["source"], "source").value_or(""),
      .key_file = TextOf(given["keys"], "keys"),
      .text_keys = nb::cast<bool>(given["text_keys"]),
      .skip_lines = Optional(CountOf, given["skip_lines"], "skip_lines"),
      .progress = ReportTo(progress),
      .timeout = TimeoutOf(given["timeout"]),
      .integer_keys = nb::cast<bool>(given["integer_keys"]),
      .key_column = Optional(TextOf, given["key_column"], "key_column").value_or(""),
      .key_tensor = Optional(TextOf, given["key_tensor"], "key_tensor").value_or(""),
      .row_numbers = nb::cast<bool>(given["row_numbers"]),
      .encoding = Optional(TextOf, given["encoding"], "encoding").value_or("")};
  return ToPython(progress.Run([&] { return store->Import(table, file, options); }));
}

nb::object ExportTable(const Held<Store>& store, Argument name, Argument path,
                       const nb::dict& given) {
  const std::string table = TextOf(name, "the table's name");
  const std::string file = TextOf(path, "path");
  Progress progress(given["progress"]);
  const ExportOptions options = {.format = Optional(FormatOf, given["format"], "format"),
                                 .progress = ReportTo(progress),
                                 .timeout = TimeoutOf(given["timeout"])};
  return ToPython(progress.Run([&] { return store->Export(table, file, options); }));
}

Held<TableLoader> LoadTable(const Held<Store>& store, Argument name, Argument settings,
                            bool replace, bool force, Argument timeout) {
  const std::string table = TextOf(name, "the table's name");
  TableSpec spec = SpecOf(settings);
  spec.init = Check(InitOfImports(TextsByNameOf(settings, "settings")));
  const LoadOptions options = {replace, force, TimeoutOf(timeout)};
  return Held(Call([&] { return store->LoadTable(table, spec, options); }));
}

void AddRows(HeldLoader loader, const Array& keys, const Array& rows, const Array* state) {
  const auto key_span = keys.As<const Key>();
  const auto row_span = rows.As<const float>();
  const auto state_span = SpanOrEmpty<const float>(state, false);
  Call([&] {
    return state == nullptr ? loader->Add(key_span, row_span)
                            : loader->AddWithState(key_span, row_span, state_span);
  });
}

}  // namespace

void BindTransfers(nb::module_& module) {
  nb::class_<Held<TableLoader>> loader(module, "TableLoader");
  loader.def_prop_ro("info", [](HeldLoader held) { return ToPython(held->info()); });
  loader.def_prop_ro("state_dim", [](HeldLoader held) { return held->info().spec.state_dim(); });
  Define(loader, "add", AddRows);
  loader.def("commit", [](HeldLoader held) { return ResultOf([&] { return held->Commit(); }); });
  loader.def("abort", [](HeldLoader held) { WithoutGil([&] { held->Abort(); }); });
  auto store = BoundClass<Held<Store>>();
  Define(store, "import_table", ImportTable);
  Define(store, "export_table", ExportTable);
  Define(store, "load_table", LoadTable);
}

}  // namespace hotrow::python
