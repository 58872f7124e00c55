// The formats' names, their detection, and the choice of a reader.

#include <algorithm>
#include <filesystem>
#include <set>

#include "absl/strings/match.h"
#include "client/transfer/npy.h"
#include "client/transfer/readers.h"
#include "client/transfer/safetensors.h"
#include "client/transfer/text_lines.h"
#include "common/enum_names.h"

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

// Says what to do about a file that people often take for one of ours.
absl::Status RefuseForeign(const InputFile& file) {
  constexpr std::string_view kPacked = "is compressed: unpack it first";
  constexpr std::pair<std::string_view, std::string_view> kKinds[] = {
      {"PK\x03\x04",
       "is a zip archive, as .npz, .xlsx and PyTorch files are: unpack it, or save the rows as "
       "npy, "
       "safetensors or csv"},
      {"\x1f\x8b", kPacked},
      {"\x28\xb5\x2f\xfd", kPacked},
      {"\xfd\x37zXZ", kPacked},
      {"BZh91AY", kPacked},
      {"\xd0\xcf\x11\xe0", "is an Excel workbook: save it as csv"},
      {"PAR1\x15", "is a Parquet file: save the rows as npy, safetensors or csv"},
      {"\x89HDF", "is an HDF5 file: save the rows as npy, safetensors or csv"},
      {"version https://git-lfs", "is a Git LFS pointer: fetch the file with `git lfs pull`"},
  };
  if (file.size() == 0) return file.Fault("is empty");
  for (const auto& [start, advice] : kKinds) {
    if (file.head().starts_with(start) && !IsSafetensors(file)) return file.Fault("{}", advice);
  }
  return absl::OkStatus();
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
  if (unfit.empty()) return absl::OkStatus();
  return Invalid("{} has no effect with format {}", unfit, FileFormatName(format));
}

}  // namespace

std::optional<FileFormat> FormatOfExtension(const std::string& path) {
  using enum FileFormat;
  constexpr std::pair<const char*, FileFormat> kExtensions[] = {
      {".npy", kNpy}, {".safetensors", kSafetensors}, {".csv", kCsv}, {".vec", kWord2Vec}};
  for (const auto& [extension, format] : kExtensions) {
    if (absl::EndsWithIgnoreCase(path, extension)) return format;
  }
  return std::nullopt;
}

absl::StatusOr<FileFormat> DetectFormat(const std::string& path) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored))
    return DetectDump(path);
  HOTROW_ASSIGN_OR_RETURN(const SharedFile file, InputFile::Open(path));
  if (const auto dump = DumpFormatOf(std::filesystem::path(path).filename().string())) return *dump;
  if (IsNpy(*file)) return FileFormat::kNpy;
  if (IsSafetensors(*file)) return FileFormat::kSafetensors;
  HOTROW_RETURN_IF_ERROR(RefuseForeign(*file));
  if (const auto named = FormatOfExtension(path)) return *named;
  if (LooksLikeWord2Vec(file)) return FileFormat::kWord2Vec;
  if (!HasControlBytes(file->head()) || WideEncodingOf(file->head()) != nullptr) {
    return FileFormat::kCsv;
  }
  return file->Fault("is in no format that can be recognised: name one with --format");
}

SourceOr OpenSource(const std::string& path, FileFormat format, const ImportOptions& options) {
  HOTROW_RETURN_IF_ERROR(ParseFileFormat(FileFormatName(format)).status());
  HOTROW_RETURN_IF_ERROR(CheckOptionsSuit(format, options));
  if (format == FileFormat::kHugeCtr) return OpenHugeCtr(path);
  if (format == FileFormat::kDynamicEmb) return OpenDynamicEmb(path, options);
  if (format == FileFormat::kSok) return OpenSok(path, options);
  HOTROW_ASSIGN_OR_RETURN(const SharedFile file, InputFile::Open(path));
  HOTROW_RETURN_IF_ERROR(RefuseForeign(*file));
  if (format == FileFormat::kNpy) return OpenNpy(file, options);
  if (format == FileFormat::kSafetensors) return OpenSafetensors(file, options);
  if (format == FileFormat::kWord2Vec) return OpenWord2Vec(file);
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
