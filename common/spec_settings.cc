#include "common/spec_settings.h"

#include "common/status.h"
#include "hotrow/key.h"

namespace hotrow {

absl::StatusOr<TableSpec> WithSettings(TableSpec spec,
                                       const std::map<std::string, std::string>& settings,
                                       absl::FunctionRef<std::string(std::string_view)> spell) {
  const Optimizer optimizer = spec.optimizer;
  for (const auto& [name, value] : settings)
    HOTROW_RETURN_IF_ERROR(SetSpecField(name, value, spec));
  // Each optimizer has its own default.
  if (spec.optimizer != optimizer && !settings.contains("eps")) spec.eps.reset();
  HOTROW_RETURN_IF_ERROR(ValidateTableSpec(spec));

  // Fields come after the choice that decides whether they are used.
  std::string choice;
  for (const SpecField& field : DescribeSpec(spec)) {
    if (!field.is_number) choice = spell(field.name) + " " + field.value;
    if (!field.in_use && settings.contains(field.name)) {
      return Invalid("{} has no effect with {}: leave it out, or choose another", spell(field.name),
                     choice);
    }
  }
  return spec;
}

bool LacksSeed(const TableSpec& spec) { return spec.init != Init::kZeros && !spec.seed.is_given(); }

TableSpec WithDefaultSeed(TableSpec spec, std::string_view name, const TableInfo* existing) {
  if (!LacksSeed(spec)) return spec;
  const bool has_one = existing != nullptr && existing->spec.init != Init::kZeros;
  spec.seed = has_one ? uint64_t{existing->spec.seed} : TextKey(name);
  return spec;
}

}  // namespace hotrow
