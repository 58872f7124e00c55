#ifndef HOTROW_PYTHON_NATIVE_ARGUMENTS_H_
#define HOTROW_PYTHON_NATIVE_ARGUMENTS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "hotrow/cache.h"
#include "hotrow/call_options.h"
#include "hotrow/table_spec.h"
#include "python/native/calls.h"

// Python's values as the library's. A wrong one raises an error that has the argument's `name`,
// where nanobind's own conversions would give a TypeError with a signature.
namespace hotrow::python {

using Argument = nb::handle;

[[noreturn]] void RefuseArgument(Argument value, std::string_view name, std::string_view wanted);

std::string TextOf(Argument value, std::string_view name);
// Without a copy, so it lasts only as long as `value`.
std::string_view NameOf(Argument value, std::string_view name);
std::vector<std::string> TextsOf(Argument values, std::string_view name);
// From a dict of texts, whose values may have NUL.
std::map<std::string, std::string> TextsByNameOf(Argument values, std::string_view name);
double NumberOf(Argument value, std::string_view name);
uint32_t CountOf(Argument value, std::string_view name);
uint64_t BytesOf(Argument value, std::string_view name);  // A number, or a text such as "1GiB".
Seconds SecondsOf(Argument value, std::string_view name);
void* StreamOf(Argument value);
TableSpec SpecOf(Argument settings);  // From a dict of texts.

CacheOptions CacheOptionsOf(Argument size, Argument device, Argument max_staleness,
                            Argument outage_staleness);

// Unset for None.
template <typename Convert>
auto Optional(const Convert& convert, Argument value, std::string_view name) {
  return value.is_none() ? std::nullopt : std::optional(convert(value, name));
}

inline std::optional<Seconds> TimeoutOf(Argument value) {
  return Optional(SecondsOf, value, "timeout");
}

// The enumerator whose place `value` has among `choices`.
size_t PlaceOf(Argument value, std::string_view name,
               std::initializer_list<std::string_view> choices);
template <typename Enum>
Enum ChoiceOf(Argument value, std::string_view name,
              std::initializer_list<std::string_view> choices) {
  return static_cast<Enum>(PlaceOf(value, name, choices));
}

}  // namespace hotrow::python

#endif  // HOTROW_PYTHON_NATIVE_ARGUMENTS_H_
