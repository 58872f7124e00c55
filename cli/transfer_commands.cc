#include <sys/stat.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/progress_bar.h"
#include "cli/reports.h"
#include "cli/spec_flags.h"
#include "cli/store_access.h"
#include "common/status.h"

namespace hotrow::cli {
namespace {

absl::StatusOr<std::optional<FileFormat>> ReadFormat(const Arguments& arguments) {
  if (!arguments.Has("--format")) return std::nullopt;
  HOTROW_ASSIGN_OR_RETURN(const FileFormat format, ParseFileFormat(arguments.One("--format")));
  return format;
}

absl::StatusOr<ImportOptions> ReadImportOptions(const Arguments& arguments) {
  HOTROW_RETURN_IF_ERROR(ValidateTableName(arguments.One("TABLE")));
  ImportOptions options = {.force = arguments.Has("--force"),
                           .name = arguments.Find("--name").value_or(""),
                           .key_file = arguments.Find("--keys").value_or(""),
                           .text_keys = arguments.Has("--text"),
                           .integer_keys = arguments.Has("--integer-keys"),
                           .key_column = arguments.Find("--key-column").value_or(""),
                           .key_tensor = arguments.Find("--key-tensor").value_or(""),
                           .row_numbers = arguments.Has("--row-numbers"),
                           .encoding = arguments.Find("--encoding").value_or("")};
  for (const char* flag : {"--keys", "--key-column", "--key-tensor", "--encoding"}) {
    if (arguments.Find(flag) == "") return Invalid("{} is empty", flag);
  }
  if (arguments.Has("--merge") && (arguments.Has("--replace") || options.force)) {
    return Invalid("--merge does not go with --replace or --force");
  }
  if (arguments.Has("--merge")) options.mode = ImportMode::kMerge;
  if (arguments.Has("--replace")) options.mode = ImportMode::kReplace;
  HOTROW_ASSIGN_OR_RETURN(options.format, ReadFormat(arguments));
  HOTROW_ASSIGN_OR_RETURN(options.settings, ReadSpecSettings(arguments));
  HOTROW_ASSIGN_OR_RETURN(options.skip_lines, ReadCount(arguments, "--skip-lines"));
  return options;
}

absl::Status ImportTable(const Arguments& arguments) {
  absl::StatusOr<ImportOptions> options = ReadImportOptions(arguments);
  if (!options.ok()) return AsUsageError(options.status());
  const auto import = [&](const Store& store) -> absl::StatusOr<std::string> {
    ProgressBar bar;
    options->progress = [&](const TransferProgress& progress) {
      return bar.Show(progress.checking ? "checking" : "importing", progress.done, progress.rows);
    };
    const std::string& path = arguments.One("PATH");
    HOTROW_ASSIGN_OR_RETURN(TransferResult result,
                            store.Import(arguments.One("TABLE"), path, *options));
    return Render(arguments, TransferReport{std::move(result), path, /*imported=*/true});
  };
  return RunOnStore(arguments, import, /*may_create=*/true);
}

// /dev/stdout may lead to a log that is being appended to, which an export would replace.
absl::Status CheckIsNotOutput(const std::string& path) {
  struct stat target = {};
  struct stat output = {};
  if (stat(path.c_str(), &target) != 0 || fstat(STDOUT_FILENO, &output) != 0 ||
      target.st_dev != output.st_dev || target.st_ino != output.st_ino) {
    return absl::OkStatus();
  }
  return Invalid("cannot export to {}, which is the standard output: name a file", Quote(path));
}

absl::Status ExportTable(const Arguments& arguments) {
  HOTROW_RETURN_IF_ERROR(AsUsageError(ValidateTableName(arguments.One("TABLE"))));
  const absl::StatusOr<std::optional<FileFormat>> format = ReadFormat(arguments);
  if (!format.ok()) return AsUsageError(format.status());
  HOTROW_RETURN_IF_ERROR(AsUsageError(CheckIsNotOutput(arguments.One("PATH"))));
  return RunOnStore(arguments, [&](const Store& store) -> absl::StatusOr<std::string> {
    ProgressBar bar;
    const auto show = [&](const TransferProgress& progress) {
      return bar.Show("exporting", progress.done, progress.rows);
    };
    const std::string& path = arguments.One("PATH");
    HOTROW_ASSIGN_OR_RETURN(TransferResult result,
                            store.Export(arguments.One("TABLE"), path, {*format, show}));
    return Render(arguments, TransferReport{std::move(result), path, /*imported=*/false});
  });
}

}  // namespace

Command ImportCommand() {
  using Kind = Parameter::Kind;
  std::vector<Parameter> parameters = {
      {Kind::kOperand, "TABLE", "", "The table, which is created if it is absent"},
      {Kind::kOperand, "PATH", "", "A file, or the directory of a dump"},
      {Kind::kOption, "--format", "NAME",
       "hugectr, dynamicemb, sok, npy, safetensors, word2vec or csv (default: detected)"},
      {Kind::kSwitch, "--merge", "", "Add to the table's rows"},
      {Kind::kSwitch, "--replace", "", "Replace all of the table's rows, in one step"},
      {Kind::kSwitch, "--force", "", "Replace it even if a model uses it or a job has leased it"},
      {Kind::kOption, "--name", "NAME", "The tensor or the dumped table, if there are several"},
      {Kind::kOption, "--keys", "FILE", "Keys for npy or safetensors: npy, bare int64s or lines"},
      {Kind::kOption, "--key-tensor", "NAME", "The tensor of a safetensors file that has the keys"},
      {Kind::kSwitch, "--row-numbers", "", "The keys for npy or safetensors are 0, 1, 2 and so on"},
      {Kind::kOption, "--key-column", "NAME|N",
       "The keys' column in a csv file; earlier ones are left out (default: the first)"},
      {Kind::kSwitch, "--text", "", "The keys in a csv, word2vec or key file are text keys"},
      {Kind::kSwitch, "--integer-keys", "",
       "The words of a word2vec file are numbers, and the keys"},
      {Kind::kOption, "--encoding", "NAME",
       "Of text without a byte-order mark, or bytes to hash keys as they are (default: UTF-8)"},
      {Kind::kOption, "--skip-lines", "N",
       "Lines before the rows of a csv file (default: detected)"},
  };
  for (Parameter& parameter : SpecParameters(" (default: the file's)")) {
    if (parameter.name == "--init") parameter.help += "; zeros without an optimizer";
    parameters.push_back(std::move(parameter));
  }
  parameters.push_back(MemoryParameter());
  parameters.push_back(JsonParameter());
  return {"import", "Read a table's rows from a file", WithStoreParameters(parameters),
          ImportTable};
}

Command ExportCommand() {
  using Kind = Parameter::Kind;
  return {"export", "Write a table's keys and rows to a file",
          WithStoreParameters({
              {Kind::kOperand, "TABLE", "", "The table"},
              {Kind::kOperand, "PATH", "", "The file, or for hugectr the directory, to replace"},
              {Kind::kOption, "--format", "NAME",
               "hugectr, npy, safetensors or csv (default: by the extension)"},
              MemoryParameter(),
              JsonParameter(),
          }),
          ExportTable};
}

}  // namespace hotrow::cli
