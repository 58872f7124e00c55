#include "hotrow/table.h"

#include "python/native/arguments.h"
#include "python/native/array.h"
#include "python/native/bindings.h"
#include "python/native/reports.h"

namespace hotrow::python {
namespace {

using HeldTable = const Held<Table>&;

void LookupRows(HeldTable table, const Array& keys, const Array& rows, const Array* state,
                Argument timeout) {
  const auto key_span = keys.As<const Key>();
  const auto row_span = rows.As<float>();
  const auto state_span = SpanOrEmpty<float>(state, false);
  const CallOptions options = {TimeoutOf(timeout)};
  Call([&] {
    return state == nullptr ? table->Lookup(key_span, row_span, options)
                            : table->LookupWithState(key_span, row_span, state_span, options);
  });
}

nb::object Contains(HeldTable table, const Array& keys, Argument timeout) {
  const auto key_span = keys.As<const Key>();
  const CallOptions options = {TimeoutOf(timeout)};
  return ToNumPy<bool>(Call([&] { return table->Contains(key_span, options); }), {keys.size()});
}

void Assign(HeldTable table, const Array& keys, const Array& rows, const Array* state,
            Argument timeout) {
  const auto key_span = keys.As<const Key>();
  const auto row_span = rows.As<const float>();
  const auto state_span = SpanOrEmpty<const float>(state, false);
  const CallOptions options = {TimeoutOf(timeout)};
  Call([&] {
    return state == nullptr ? table->Assign(key_span, row_span, options)
                            : table->AssignWithState(key_span, row_span, state_span, options);
  });
}

void Push(HeldTable table, const Array& keys, const Array& gradients, Argument lr,
          Argument timeout) {
  const auto key_span = keys.As<const Key>();
  const auto gradient_span = gradients.As<const float>();
  const PushOptions options = {Optional(NumberOf, lr, "lr"), TimeoutOf(timeout)};
  Call([&] { return table->Push(key_span, gradient_span, options); });
}

void Erase(HeldTable table, const Array& keys, Argument timeout) {
  const auto key_span = keys.As<const Key>();
  const CallOptions options = {TimeoutOf(timeout)};
  Call([&] { return table->Erase(key_span, options); });
}

nb::object ScanNext(HeldTable table, ScanCursor& cursor, bool state, Argument timeout) {
  const ScanOptions options = {state, TimeoutOf(timeout)};
  if (!Call([&] { return table->ScanNext(cursor, options); })) return nb::none();
  const size_t count = cursor.keys.size();
  const size_t state_dim = cursor.state.size() / count;
  const size_t dim = cursor.rows.size() / count;
  return nb::make_tuple(ToNumPy<int64_t>(std::move(cursor.keys), {count}),
                        ToNumPy<float>(std::move(cursor.rows), {count, dim}),
                        ToNumPy<float>(std::move(cursor.state), {count, state_dim}));
}

}  // namespace

void BindTable(nb::module_& module) {
  nb::class_<ScanCursor>(module, "ScanCursor").def(nb::init<>());
  nb::class_<Held<Table>> table(module, "Table");
  table.def_prop_ro("info", [](HeldTable held) { return ToPython(held->info()); });
  table.def_prop_ro("state_dim", [](HeldTable held) { return held->state_dim(); });
  Define(table, "lookup", LookupRows);
  Define(table, "contains", Contains);
  Define(table, "assign", Assign);
  Define(table, "push", Push);
  Define(table, "erase", Erase);
  Define(table, "count", WithTimeout<Table, &Table::Count>);
  Define(table, "scan_next", ScanNext);
}

}  // namespace hotrow::python
