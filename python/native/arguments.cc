#include "python/native/arguments.h"

#include <fmt/format.h>

#include <algorithm>

#include "hotrow/size.h"

namespace hotrow::python {
namespace {

std::optional<uint64_t> WholeNumber(Argument value) {
  if (!PyBool_Check(value.ptr())) {
    const nb::object whole = nb::steal(PyNumber_Index(value.ptr()));
    const uint64_t number = whole.is_valid() ? PyLong_AsUnsignedLongLong(whole.ptr()) : 0;
    if (PyErr_Occurred() == nullptr) return number;
  }
  PyErr_Clear();
  return std::nullopt;
}

// The handler is that of file names, which need not be UTF-8.
std::optional<std::string> EncodedText(Argument value, std::string_view name) {
  if (!nb::isinstance<nb::str>(value)) RefuseArgument(value, name, "a string");
  const auto bytes =
      nb::steal<nb::bytes>(PyUnicode_AsEncodedString(value.ptr(), "utf-8", "surrogateescape"));
  PyErr_Clear();
  if (!bytes.is_valid()) return std::nullopt;
  return std::string(bytes.c_str(), bytes.size());
}

}  // namespace

void RefuseArgument(Argument value, std::string_view name, std::string_view wanted) {
  const auto shown = nb::borrow<nb::str>(nb::module_::import_("reprlib").attr("repr")(value));
  RaiseInvalid(fmt::format("{} is {}, but must be {}", name, shown.c_str(), wanted));
}

std::string TextOf(Argument value, std::string_view name) {
  std::optional<std::string> text = EncodedText(value, name);
  if (!text || text->find('\0') != std::string::npos) {
    RefuseArgument(value, name, "a string without NUL or lone surrogates");
  }
  return *std::move(text);
}

std::string_view NameOf(Argument value, std::string_view name) {
  Py_ssize_t size = 0;
  const char* const utf8 = PyUnicode_AsUTF8AndSize(value.ptr(), &size);
  if (utf8 != nullptr) return {utf8, static_cast<size_t>(size)};
  PyErr_Clear();
  RefuseArgument(value, name, "a string without lone surrogates");
}

std::vector<std::string> TextsOf(Argument values, std::string_view name) {
  std::vector<std::string> texts;
  for (const nb::handle value : values) texts.push_back(TextOf(value, name));
  return texts;
}

std::map<std::string, std::string> TextsByNameOf(Argument values, std::string_view name) {
  if (!nb::isinstance<nb::dict>(values)) RefuseArgument(values, name, "a dict");
  std::map<std::string, std::string> texts;
  for (const auto [key, value] : nb::borrow<nb::dict>(values)) {
    const std::string entry = TextOf(key, fmt::format("a key of {}", name));
    const std::string place = fmt::format("{}[\"{}\"]", name, entry);
    std::optional<std::string> text = EncodedText(value, place);
    if (!text) RefuseArgument(value, place, "a string without lone surrogates");
    texts[entry] = *std::move(text);
  }
  return texts;
}

double NumberOf(Argument value, std::string_view name) {
  const double number = PyFloat_AsDouble(value.ptr());
  if (PyErr_Occurred() == nullptr) return number;
  PyErr_Clear();
  RefuseArgument(value, name, "a number");
}

uint32_t CountOf(Argument value, std::string_view name) {
  const std::optional<uint64_t> number = WholeNumber(value);
  if (!number || *number > UINT32_MAX)
    RefuseArgument(value, name, "a whole number from 0 to 2^32 - 1");
  return *number;
}

uint64_t BytesOf(Argument value, std::string_view name) {
  if (nb::isinstance<nb::str>(value)) return Check(ParseSize(TextOf(value, name)));
  const std::optional<uint64_t> number = WholeNumber(value);
  if (!number) RefuseArgument(value, name, "a whole number of bytes, or a size such as \"512MiB\"");
  return *number;
}

Seconds SecondsOf(Argument value, std::string_view name) { return Seconds(NumberOf(value, name)); }

void* StreamOf(Argument value) {
  const std::optional<uint64_t> address = value.is_none() ? 0 : WholeNumber(value);
  if (!address) RefuseArgument(value, "stream", "a cudaStream_t as an integer");
  return reinterpret_cast<void*>(*address);
}

TableSpec SpecOf(Argument settings) {
  TableSpec spec;
  for (const auto [field, value] : nb::cast<nb::dict>(settings)) {
    const std::string name = TextOf(field, "a setting's name");
    Check(SetSpecField(name, TextOf(value, name), spec));
  }
  return spec;
}

CacheOptions CacheOptionsOf(Argument size, Argument device, Argument max_staleness,
                            Argument outage_staleness) {
  return {.size_bytes = BytesOf(size, "the cache's size"),
          .device = TextOf(device, "device"),
          .max_staleness = SecondsOf(max_staleness, "max_staleness"),
          .outage_staleness = Optional(SecondsOf, outage_staleness, "outage_staleness")};
}

size_t PlaceOf(Argument value, std::string_view name,
               std::initializer_list<std::string_view> choices) {
  const auto* const found =
      std::ranges::find(choices, nb::isinstance<nb::str>(value) ? NameOf(value, name) : "");
  if (found != choices.end()) return found - choices.begin();
  RefuseArgument(value, name, fmt::format("one of {}", fmt::join(choices, ", ")));
}

}  // namespace hotrow::python
