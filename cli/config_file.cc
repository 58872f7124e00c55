#include "cli/config_file.h"

#include <toml++/toml.h>

#include <algorithm>

#include "common/net/tokens.h"
#include "common/small_file.h"
#include "common/status.h"

namespace hotrow::cli {
namespace {

ConfigEntry EntryOf(const toml::key& key, const toml::node& node) {
  using Type = ConfigEntry::Type;
  const auto entry = [&](Type type, const char* type_name, std::string value = "") {
    return ConfigEntry{key.source().begin.line, std::string(key.str()), type, type_name,
                       std::move(value)};
  };
  if (const auto* text = node.as_string()) return entry(Type::kString, "a string", text->get());
  if (const auto* number = node.as_integer()) {
    return entry(Type::kInteger, "a whole number", std::to_string(number->get()));
  }
  if (const auto* flag = node.as_boolean()) {
    return entry(Type::kBoolean, "a boolean", flag->get() ? "true" : "false");
  }
  if (const auto* number = node.as_floating_point()) {
    return entry(Type::kFloat, "a floating-point number", fmt::format("{}", number->get()));
  }
  if (const auto* array = node.as_array()) {
    if (array->empty()) return entry(Type::kOther, "an empty array");
    std::string list;
    for (const toml::node& element : *array) {
      if (!element.is_string()) return entry(Type::kOther, "an array with more than strings");
      list += element.as_string()->get() + ',';
    }
    list.pop_back();
    return entry(Type::kStrings, "an array", list);
  }
  return entry(Type::kOther, node.is_table() ? "a section" : "a date or time");
}

std::string_view LineOf(std::string_view text, uint32_t line) {
  for (; line > 1 && text.find('\n') != std::string_view::npos; --line) {
    text.remove_prefix(text.find('\n') + 1);
  }
  return text.substr(0, text.find_first_of("\r\n"));
}

}  // namespace

absl::StatusOr<std::vector<ConfigEntry>> ReadConfigFile(const std::string& path) {
  HOTROW_ASSIGN_OR_RETURN(const std::string text, ReadSmallTextFile(path, "the configuration"));
  // The parser recurses for each dot of a key, without a limit of its own.
  constexpr int kMostDots = 2000;
  if (std::ranges::count(text, '.') > kMostDots) {
    return Invalid("{} has more than {} dots, so it cannot be the configuration", Quote(path),
                   kMostDots);
  }
  std::vector<ConfigEntry> entries;
  try {
    const toml::table table = toml::parse(text);
    for (const auto& [key, node] : table) entries.push_back(EntryOf(key, node));
  } catch (const toml::parse_error& error) {
    const uint32_t line = error.source().begin.line;
    const std::string_view content = LineOf(text, line);
    const bool may_be_secret = content.find("token") != std::string_view::npos ||
                               content.find('@') != std::string_view::npos ||
                               ParseToken(content).ok();
    if (may_be_secret) {
      return Invalid("{}, line {} is not valid TOML, which is UTF-8 with strings in quotes",
                     Quote(path), line);
    }
    return Invalid("{}, line {}: {} is not valid TOML, which is UTF-8 with strings in quotes: {}",
                   Quote(path), line, Quote(content), Quote(error.description()));
  }
  std::sort(entries.begin(), entries.end(),
            [](const ConfigEntry& a, const ConfigEntry& b) { return a.line < b.line; });
  return entries;
}

}  // namespace hotrow::cli
