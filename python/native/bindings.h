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
void BindStore(nb::module_& module);
void BindTable(nb::module_& module);
void BindCache(nb::module_& module);
void BindTrainer(nb::module_& module);
void BindCluster(nb::module_& module);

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

// The binding of a method that takes only CallOptions.
template <typename T, auto kMethod>
nb::object WithTimeout(const Held<T>& handle, Argument timeout) {
  const CallOptions options = {TimeoutOf(timeout)};
  const auto work = [&] { return ((*handle).*kMethod)(options); };
  if constexpr (std::is_void_v<decltype(Call(work))>) {
    Call(work);
    return nb::none();
  } else {
    return ToPython(Call(work));
  }
}

}  // namespace hotrow::python

#endif  // HOTROW_PYTHON_NATIVE_BINDINGS_H_
