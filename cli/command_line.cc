#include "cli/command_line.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/status.h"
#include "hotrow/store.h"

namespace hotrow::cli {
namespace {

// CLI11 takes "-.5" for a flag, "[a,b]" for a list and "++" for the end of a subcommand, and it
// honours "--" only while an operand is lacking. Such words pass through it behind a byte that no
// argument can hold.
constexpr char kShield = '\0';

bool NeedsShield(const std::string& word) {
  if (word.starts_with("--") || word == "-h") return false;
  if (word.starts_with('-') && absl::ascii_isalpha(word[1])) {
    return absl::StartsWithIgnoreCase(word, "-inf") || absl::StartsWithIgnoreCase(word, "-nan");
  }
  return !absl::ascii_isalnum(word[0]);
}

// In the reverse order, as CLI11 wants them.
std::vector<std::string> Shielded(const std::vector<std::string>& words) {
  std::vector<std::string> shielded;
  bool only_operands = false;
  for (const std::string& word : words) {
    if (word == "--" && !std::exchange(only_operands, true)) continue;
    // Without a value of its own, "--name=" would take the next word for one.
    const bool empty_value = word.starts_with("--") && word.find('=') == word.size() - 1;
    if (only_operands || NeedsShield(word)) {
      shielded.push_back(kShield + word);
    } else {
      shielded.push_back(empty_value ? word + kShield : word);
    }
  }
  std::reverse(shielded.begin(), shielded.end());
  return shielded;
}

std::string Unshielded(std::string word) {
  std::erase(word, kShield);
  return word;
}

void AddParameter(CLI::App& app, const Parameter& parameter, Arguments& arguments) {
  const auto keep = [&arguments, name = parameter.name](const CLI::results_t& values) {
    for (const std::string& value : values) arguments.Add(name, Unshielded(value));
    return true;
  };
  if (parameter.kind == Parameter::Kind::kSwitch) {
    app.add_flag_callback(
        parameter.name, [keep] { keep({""}); }, parameter.help);
    return;
  }
  CLI::Option* const option = app.add_option(parameter.name, keep, parameter.help);
  if (parameter.kind == Parameter::Kind::kOption) {
    option->type_name(parameter.value_name)->take_last();
  } else if (parameter.kind == Parameter::Kind::kOptions) {
    option->type_name(parameter.value_name)->take_all();
  } else if (parameter.kind == Parameter::Kind::kOperands) {
    option->expected(1, -1)->allow_extra_args();
  }
}

void AddCommand(CLI::App& app, const Command& command, const std::vector<Parameter>& global,
                Arguments& arguments) {
  // What is missing or left over is reported below, in words that quote the user's text safely.
  app.allow_extras();
  app.require_subcommand(0, 1);
  for (const Parameter& parameter : command.run ? command.parameters : global) {
    AddParameter(app, parameter, arguments);
  }
  for (const Command& subcommand : command.subcommands) {
    AddCommand(*app.add_subcommand(subcommand.name, subcommand.help), subcommand, global,
               arguments);
  }
}

bool Takes(const Command& command, const std::string& name) {
  return std::any_of(command.parameters.begin(), command.parameters.end(),
                     [&](const Parameter& parameter) { return parameter.name == name; });
}

absl::Status CheckArguments(const Command& program, const Command& command,
                            const Arguments& arguments, const std::vector<std::string>& extras) {
  std::string choices;
  for (const Command& choice : command.subcommands) {
    choices += (choices.empty() ? "" : ", ") + choice.name;
  }
  if (!extras.empty()) {
    const std::string word = Quote(Unshielded(extras.front()));
    if (extras.front().starts_with("--") && word.find("token") != std::string::npos) {
      return Invalid("there is no option {}: tokens come from files or the environment",
                     Quote(extras.front().substr(0, extras.front().find('='))));
    }
    if (extras.front().starts_with('-')) return Invalid("there is no option {}", word);
    if (command.run) return Invalid("{} is one argument too many", word);
    return Invalid("{} is not a command: the commands are {}", word, choices);
  }
  if (!command.run) return Invalid("name a command: {}", choices);
  for (const Parameter& global : program.parameters) {
    if (arguments.Has(global.name) && !Takes(command, global.name)) {
      return Invalid("{} does not take {}", command.name, global.name);
    }
  }
  for (const Parameter& parameter : command.parameters) {
    if (!parameter.name.starts_with('-') && !arguments.Has(parameter.name)) {
      return Invalid("{} is missing", parameter.name);
    }
  }
  return absl::OkStatus();
}

// Shows operands as required, which CLI11 is not told that they are.
class HelpFormatter final : public CLI::Formatter {
 public:
  HelpFormatter() { column_width(32); }

  std::string make_option_usage(const CLI::Option* option) const override {
    return option->get_name(true) + (option->get_expected_max() > 1 ? "..." : "");
  }
};

}  // namespace

absl::Status RunCommandLine(const Command& program, const std::vector<std::string>& words) {
  Arguments arguments;
  CLI::App app(program.help, program.name);
  app.formatter(std::make_shared<HelpFormatter>());
  AddCommand(app, program, program.parameters, arguments);
  app.set_version_flag("--version", "", "Print the version and exit");

  absl::Status usage;
  try {
    app.parse(Shielded(words));
  } catch (const CLI::CallForHelp&) {
    return Print(app.help());
  } catch (const CLI::CallForVersion&) {
    return Print(fmt::format("{} {}\n", program.name, Version()));
  } catch (const CLI::Error& error) {
    const std::string quoted = Quote(error.what());
    usage = Invalid("{}", quoted.substr(1, quoted.rfind('"') - 1));
  }

  const Command* command = &program;
  std::string path = program.name;
  for (const CLI::App* level = &app; !level->get_subcommands().empty();) {
    level = level->get_subcommands().front();
    command = &*std::find_if(command->subcommands.begin(), command->subcommands.end(),
                             [&](const Command& sub) { return sub.name == level->get_name(); });
    path += " " + command->name;
  }
  if (usage.ok()) usage = CheckArguments(program, *command, arguments, app.remaining(true));

  absl::Status status = usage.ok() ? command->run(arguments) : AsUsageError(usage);
  if (!IsUsageError(status)) return status;
  return AsUsageError(Invalid("{}\nSee `{} --help`.", Message(status), path));
}

}  // namespace hotrow::cli
