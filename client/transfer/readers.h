#ifndef HOTROW_CLIENT_TRANSFER_READERS_H_
#define HOTROW_CLIENT_TRANSFER_READERS_H_

#include <optional>
#include <string>
#include <string_view>

#include "client/transfer/row_source.h"
#include "common/input/input_file.h"

namespace hotrow::transfer {

// The files of the `hugectr` format.
inline constexpr std::string_view kHugeCtrKeys = "key";
inline constexpr std::string_view kHugeCtrRows = "emb_vector";
inline constexpr std::string_view kHugeCtrSlots = "slot_id";

// The format that has files of this name, if it is one of the three that are directories.
std::optional<FileFormat> DumpFormatOf(std::string_view file_name);

// `path` is the directory, or one of the table's files in it.
SourceOr OpenHugeCtr(const std::string& path);
SourceOr OpenDynamicEmb(const std::string& path, const ImportOptions& options);
SourceOr OpenSok(const std::string& path, const ImportOptions& options);

SourceOr OpenNpy(const SharedFile& file, const ImportOptions& options);
SourceOr OpenSafetensors(const SharedFile& file, const ImportOptions& options);
SourceOr OpenWord2Vec(const SharedFile& file, const ImportOptions& options);
SourceOr OpenCsv(const SharedFile& file, const ImportOptions& options);

// Whether the file starts with a line "N D", or has lines of a word and numbers between spaces.
bool LooksLikeWord2Vec(const SharedFile& file, const ImportOptions& options);

std::string WithoutGzipExtension(const std::string& path);

// The dim among the settings, which tells how to read some files.
std::optional<uint32_t> GivenDim(const ImportOptions& options);

// The one of `names` that the user asked for, or the only one. `what` is as in "2-D tensor".
absl::StatusOr<std::string> ChooseName(const std::string& path, std::string_view what,
                                       const std::vector<std::string>& names,
                                       const std::string& wanted);

}  // namespace hotrow::transfer

#endif  // HOTROW_CLIENT_TRANSFER_READERS_H_
