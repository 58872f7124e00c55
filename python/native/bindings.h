#ifndef HOTROW_PYTHON_NATIVE_BINDINGS_H_
#define HOTROW_PYTHON_NATIVE_BINDINGS_H_

#include <type_traits>

#include "python/native/arguments.h"
#include "python/native/calls.h"
#include "python/native/reports.h"

// The parts of hotrow._native. python/hotrow/_native.pyi describes it, and the package around it
// has the defaults, the conversions of arrays and the documentation.
namespace hotrow::python {

void BindArrays(nb::module_& module);
void BindTensors(nb::module_& module);
void BindStore(nb::module_& module);
void BindTable(nb::module_& module);
void BindCache(nb::module_& module);
void BindTrainer(nb::module_& module);
void BindCluster(nb::module_& module);
void BindCheckpoints(nb::module_& module);
void BindTransfers(nb::module_& module);
void BindModels(nb::module_& module);
void BindMetrics(nb::module_& module);

// The class that an earlier of those has bound.
template <typename T>
nb::class_<T> BoundClass() {
  return nb::borrow<nb::class_<T>>(nb::type<T>());
}

// Lets None through to a parameter that can take it.
template <typename Parameter>
auto Annotation() {
  if constexpr (std::is_pointer_v<Parameter> || std::is_same_v<Parameter, Argument>) {
    return nb::arg().none();
  } else {
    return nb::arg();
  }
}

template <typename Result, typename... Parameters>
void DefineFunction(nb::module_& module, const char* name, Result (*function)(Parameters...)) {
  module.def(name, function, Annotation<Parameters>()...);
}

template <typename T, typename Result, typename... Parameters>
void Define(nb::class_<T>& type, const char* name, Result (*method)(const T&, Parameters...)) {
  type.def(name, method, Annotation<Parameters>()...);
}

// A callback for the library that hands each of its reports to `progress`.
inline auto ReportTo(Progress& progress) {
  return [&progress](const auto& now) { return progress.Report([&] { return ToPython(now); }); };
}

// Calls `work`, and converts its value if it has one.
template <typename Work>
nb::object ResultOf(const Work& work) {
  if constexpr (std::is_void_v<decltype(Call(work))>) {
    Call(work);
    return nb::none();
  } else {
    return ToPython(Call(work));
  }
}

// The binding of a method that takes a name and CallOptions.
template <typename T, auto kMethod>
nb::object WithName(const Held<T>& handle, Argument name, Argument timeout) {
  const std::string text = TextOf(name, "the name");
  const CallOptions options = {TimeoutOf(timeout)};
  return ResultOf([&] { return ((*handle).*kMethod)(text, options); });
}

// The binding of a method that takes only CallOptions.
template <typename T, auto kMethod>
nb::object WithTimeout(const Held<T>& handle, Argument timeout) {
  const CallOptions options = {TimeoutOf(timeout)};
  return ResultOf([&] { return ((*handle).*kMethod)(options); });
}

}  // namespace hotrow::python

#endif  // HOTROW_PYTHON_NATIVE_BINDINGS_H_
