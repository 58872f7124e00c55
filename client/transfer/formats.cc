// The formats' names, their detection, and the choice of a reader.

#include <algorithm>
#include <filesystem>
#include <set>

#include "absl/strings/match.h"
#include "client/transfer/npy.h"
#include "client/transfer/readers.h"
#include "client/transfer/safetensors.h"
#include "common/enum_names.h"
#include "common/input/text_lines.h"

namespace hotrow {
namespace {

constexpr EnumNames<FileFormat, 7> kFileFormats{
    "format", {"hugectr", "dynamicemb", "sok", "npy", "safetensors", "word2vec", "csv"}};

}  // namespace

std::string_view FileFormatName(FileFormat format) { return kFileFormats.Name(format); }

absl::StatusOr<FileFormat> ParseFileFormat(std::string_view text) {
  return kFileFormats.Parse(text);
}

namespace transfer {
namespace {

absl::Status CheckMayHaveRows(const InputFile& file) {
  if (file.head().empty()) return file.Fault("is empty");
  return IsSafetensors(file) ? absl::OkStatus() : file.RefuseForeign("npy, safetensors or csv");
}

absl::StatusOr<FileFormat> DetectDump(const std::string& directory) {
  std::set<FileFormat> formats;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(directory, error), end; !error && entry != end;
       entry.increment(error)) {
    if (const auto format = DumpFormatOf(entry->path().filename().string()))
      formats.insert(*format);
  }
  if (error) return Invalid("cannot read {}: {}", Quote(directory), error.message());
  if (formats.size() == 1) return *formats.begin();
  if (formats.empty()) {
    return Invalid(
        "directory {} has no hugectr, dynamicemb or sok files: name the one that has them, or a "
        "file",
        Quote(directory));
  }
  return Invalid("directory {} has both {} and {} files: choose with --format", Quote(directory),
                 FileFormatName(*formats.begin()), FileFormatName(*formats.rbegin()));
}

// An option that would be ignored is a misunderstanding, which might give wrong keys.
absl::Status CheckOptionsSuit(FileFormat format, const ImportOptions& options) {
  using enum FileFormat;
  const bool is_array = format == kNpy || format == kSafetensors;
  const bool has_text = format == kCsv || format == kWord2Vec || !options.key_file.empty();
  const bool has_names = format == kDynamicEmb || format == kSok || format == kSafetensors;
  std::string_view unfit;
  if (options.text_keys && !has_text) unfit = is_array ? "--text without --keys" : "--text";
  if (!options.key_file.empty() && !is_array) unfit = "--keys";
  if (!options.name.empty() && !has_names) unfit = "--name";
  if (options.skip_lines && format != kCsv) unfit = "--skip-lines";
  if (!options.key_column.empty() && format != kCsv) unfit = "--key-column";
  if (!options.key_tensor.empty() && format != kSafetensors) unfit = "--key-tensor";
  if (options.row_numbers && !is_array) unfit = "--row-numbers";
  if (!options.encoding.empty() && !has_text) unfit = "--encoding";
  if (!unfit.empty())
    return Invalid("{} has no effect with format {}", unfit, FileFormatName(format));
  if (options.text_keys && options.integer_keys) {
    return Invalid("give --text or --integer-keys, but not both");
  }
  const bool sources[] = {!options.key_file.empty(), !options.key_tensor.empty(),
                          options.row_numbers};
  if (std::ranges::count(sources, true) <= 1) return absl::OkStatus();
  return Invalid("give only one of --keys, --key-tensor and --row-numbers");
}

}  // namespace

std::string WithoutGzipExtension(const std::string& path) {
  return path.substr(0, path.size() - (path.ends_with(".gz") ? 3 : 0));
}

std::optional<uint32_t> GivenDim(const ImportOptions& options) {
  TableSpec spec;
  const auto given = options.settings.find("dim");
  if (given == options.settings.end() || !SetSpecField("dim", given->second, spec).ok()) {
    return std::nullopt;
  }
  return spec.dim;
}

std::optional<FileFormat> FormatOfExtension(const std::string& path) {
  using enum FileFormat;
  constexpr std::pair<const char*, FileFormat> kExtensions[] = {
      {".npy", kNpy}, {".safetensors", kSafetensors}, {".csv", kCsv}, {".vec", kWord2Vec}};
  for (const auto& [extension, format] : kExtensions) {
    if (absl::EndsWithIgnoreCase(path, extension)) return format;
  }
  return std::nullopt;
}

absl::StatusOr<FileFormat> DetectFormat(const std::string& path, const ImportOptions& options) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored))
    return DetectDump(path);
  HOTROW_RETURN_IF_ERROR(InputFile::OpenBare(path).status());
  if (const auto dump = DumpFormatOf(std::filesystem::path(path).filename().string())) return *dump;
  HOTROW_ASSIGN_OR_RETURN(const SharedFile file, InputFile::Open(path));
  if (IsNpy(*file)) return FileFormat::kNpy;
  if (IsSafetensors(*file)) return FileFormat::kSafetensors;
  HOTROW_RETURN_IF_ERROR(CheckMayHaveRows(*file));
  if (const auto named = FormatOfExtension(WithoutGzipExtension(path))) return *named;
  if (LooksLikeWord2Vec(file, options)) return FileFormat::kWord2Vec;
  HOTROW_ASSIGN_OR_RETURN(const bool is_text, IsText(*file, options.encoding));
  if (is_text) return FileFormat::kCsv;
  return file->Fault(
      "is in no format that can be recognised: name one with --format, or if it is UTF-16 without "
      "a byte-order mark add --encoding UTF-16LE or --encoding UTF-16BE");
}

SourceOr OpenSource(const std::string& path, FileFormat format, const ImportOptions& options) {
  HOTROW_RETURN_IF_ERROR(ParseFileFormat(FileFormatName(format)).status());
  HOTROW_RETURN_IF_ERROR(CheckOptionsSuit(format, options));
  if (format == FileFormat::kHugeCtr) return OpenHugeCtr(path);
  if (format == FileFormat::kDynamicEmb) return OpenDynamicEmb(path, options);
  if (format == FileFormat::kSok) return OpenSok(path, options);
  HOTROW_ASSIGN_OR_RETURN(const SharedFile file, InputFile::Open(path));
  HOTROW_RETURN_IF_ERROR(CheckMayHaveRows(*file));
  if (format == FileFormat::kNpy) return OpenNpy(file, options);
  if (format == FileFormat::kSafetensors) return OpenSafetensors(file, options);
  if (format == FileFormat::kWord2Vec) return OpenWord2Vec(file, options);
  return OpenCsv(file, options);
}

absl::StatusOr<std::string> ChooseName(const std::string& path, std::string_view what,
                                       const std::vector<std::string>& names,
                                       const std::string& wanted) {
  constexpr size_t kMostListed = 12;
  if (wanted.empty() && names.size() == 1) return names[0];
  if (!wanted.empty() && std::ranges::count(names, wanted) != 0) return wanted;
  if (names.empty()) return Invalid("{} has no {}", Quote(path), what);
  std::string list;
  for (size_t i = 0; i < names.size() && i <= kMostListed; ++i) {
    list.append(i == 0 ? "" : ", ").append(i == kMostListed ? "..." : Quote(names[i]));
  }
  if (wanted.empty()) {
    return Invalid("{} has {} {}s: choose with --name from {}", Quote(path), names.size(), what,
                   list);
  }
  return Invalid("{} has no {} {}, only {}", Quote(path), what, Quote(wanted), list);
}

}  // namespace transfer
}  // namespace hotrow
