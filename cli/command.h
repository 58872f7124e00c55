// What a command is made of, free of the library that parses the command line.

#ifndef HOTROW_CLI_COMMAND_H_
#define HOTROW_CLI_COMMAND_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace hotrow::cli {

struct Parameter {
  enum class Kind : uint8_t {
    kSwitch,    // --name
    kOption,    // --name VALUE
    kOptions,   // --name VALUE, any number of times
    kOperand,   // NAME
    kOperands,  // NAME...
  };

  Kind kind;
  std::string name;
  std::string value_name;  // For an option.
  std::string help;
};

// The values on a command line, byte for byte, by the name of their parameter.
class Arguments {
 public:
  void Add(const std::string& name, std::string value) {
    values_[name].push_back(std::move(value));
  }

  bool Has(const std::string& name) const { return values_.contains(name); }
  // Of an option that was given twice, the last value.
  std::optional<std::string> Find(const std::string& name) const;

  // For operands, which are always present.
  const std::string& One(const std::string& name) const { return All(name).back(); }
  const std::vector<std::string>& All(const std::string& name) const { return values_.at(name); }

 private:
  std::map<std::string, std::vector<std::string>> values_;
};

struct Command {
  std::string name;
  std::string help;
  std::vector<Parameter> parameters;
  std::function<absl::Status(const Arguments&)> run;  // Unset if it has subcommands.
  std::vector<Command> subcommands;
};

// Marks an error as the fault of the command line, which gives exit status 2 rather than 1.
absl::Status AsUsageError(absl::Status status);
bool IsUsageError(const absl::Status& status);

// The flag for a setting: "--data-dir" for "data_dir".
std::string FlagFor(std::string_view setting);

using Pairs = std::map<std::string, std::string>;

// Words of the form KEY=VALUE. With `may_be_bare`, a word without "=" is both.
absl::StatusOr<Pairs> ReadPairs(const std::vector<std::string>& words, bool may_be_bare);

// Writes a result to standard output and flushes it.
absl::Status Print(std::string_view text);

}  // namespace hotrow::cli

#endif  // HOTROW_CLI_COMMAND_H_
