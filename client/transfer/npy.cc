#include "client/transfer/npy.h"

#include <sys/stat.h>

#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "client/draft_file.h"
#include "client/transfer/array_source.h"
#include "client/transfer/readers.h"
#include "common/counted.h"

namespace hotrow::transfer {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";

struct NpyContents {
  StoredArray array;  // But for its rows and columns.
  std::vector<uint64_t> shape;
};

// In a header without spaces, the text between `start` and the next of `ends`.
std::optional<std::string> NpyField(const std::string& header, std::string_view start,
                                    std::string_view ends) {
  const size_t found = header.find(start);
  if (found == std::string::npos) return std::nullopt;
  const size_t begin = found + start.size();
  const size_t end = header.find_first_of(ends, begin);
  if (end == std::string::npos) return std::nullopt;
  return header.substr(begin, end - begin);
}

// Such as "<f4".
std::optional<Scalar> NpyScalar(const std::string& descr) {
  uint32_t bytes = 0;
  if (descr.size() < 3 || std::string_view("<>|=").find(descr[0]) == std::string_view::npos ||
      !absl::SimpleAtoi(descr.substr(2), &bytes)) {
    return std::nullopt;
  }
  const bool big_endian = descr[0] == '>';
  const bool is_usual = bytes == 2 || bytes == 4 || bytes == 8;
  if (descr[1] == 'f' && (is_usual || bytes == sizeof(long double))) {
    return Scalar{Scalar::Kind::kFloat, bytes, big_endian};
  }
  if ((descr[1] != 'i' && descr[1] != 'u') || (!is_usual && bytes != 1)) return std::nullopt;
  return Scalar{descr[1] == 'i' ? Scalar::Kind::kSigned : Scalar::Kind::kUnsigned, bytes,
                big_endian};
}

// The Python literal that describes the array, and the offset of its end.
absl::StatusOr<std::pair<std::string, size_t>> NpyLiteral(const InputFile& file) {
  if (!IsNpy(file)) return file.Fault("is not an npy file: it does not start with \\x93NUMPY");
  const std::string_view head = file.head();
  const size_t start = head.size() > 6 && head[6] == 1 ? 10 : 12;
  if (head.size() < start) return file.Fault("is cut short at byte {}, in its header", head.size());
  if (head[6] < 1 || head[6] > 3) {
    return file.Fault("is in npy version {}, and only 1 to 3 are known", int{head[6]});
  }
  uint32_t length = 0;
  std::memcpy(&length, &head[8], start - 8);
  if (start + length > head.size()) {
    return file.Fault("is cut short or damaged: byte 8 gives a header of {} bytes, in a file of {}",
                      length, file.size());
  }
  return std::pair(std::string(head.substr(start, length)), start + length);
}

absl::StatusOr<NpyContents> ReadNpyHeader(const SharedFile& packed) {
  HOTROW_ASSIGN_OR_RETURN(const SharedFile file, InputFile::Unpacked(packed));
  HOTROW_ASSIGN_OR_RETURN(const auto literal, NpyLiteral(*file));
  const std::string header = absl::StrReplaceAll(literal.first, {{" ", ""}, {"\"", "'"}});
  if (header.find("'descr':[") != std::string::npos) {
    return file->Fault("is a structured array: save its rows and its keys as two plain ones");
  }
  const std::optional<std::string> descr = NpyField(header, "'descr':'", "'");
  const std::optional<std::string> order = NpyField(header, "'fortran_order':", ",}");
  const std::optional<std::string> shape = NpyField(header, "'shape':(", ")");
  const auto damaged = [&] {
    return file->Fault("has a damaged header: {}",
                       Quote(std::string(absl::StripAsciiWhitespace(literal.first))));
  };
  if (!descr || !shape || (order != "True" && order != "False")) return damaged();
  const std::optional<Scalar> type = NpyScalar(*descr);
  if (!type) return file->Fault("has dtype {}, which is no float or integer", Quote(*descr));

  NpyContents contents = {{file, literal.second, *type}};
  contents.array.column_major = order == "True";
  const std::vector<std::string> lengths = absl::StrSplit(*shape, ',', absl::SkipEmpty());
  for (std::string length : lengths) {
    if (length.ends_with('L')) length.pop_back();  // From Python 2.
    if (!absl::SimpleAtoi(length, &contents.shape.emplace_back())) return damaged();
  }
  const uint64_t promised = BytesOfShape(contents.shape, type->bytes);
  const uint64_t present = file->size() - literal.second;
  if (promised == present) return contents;
  return file->Fault(
      "{} at byte {}: its header gives shape ({}) of {}, which is {}, but it is followed by {}",
      promised > present ? "is cut short" : "should have ended",
      literal.second + std::min(promised, present), absl::StrJoin(contents.shape, ", "), *descr,
      Counted(promised, "byte"), present);
}

// A link that leads nowhere counts, so that keys which are missing are not taken for none.
bool PathExists(const std::string& path) {
  struct stat ignored = {};
  return lstat(path.c_str(), &ignored) == 0;
}

std::string KeysPathBeside(const std::string& rows) {
  return rows.substr(0, rows.size() - (rows.ends_with(".npy") ? 4 : 0)) + ".keys.npy";
}

// Empty if the rows have no file of keys. An export through a link puts it beside the link's
// target, but tools such as DVC and git-annex make each of the two a link to a nameless file.
std::string FindKeysOf(const std::string& rows) {
  const NpyPair pair(rows);
  if (pair.KeysAreLate()) return pair.next_keys;
  const std::string beside = KeysPathBeside(WithoutGzipExtension(rows));
  for (const std::string& keys : {pair.keys, beside, pair.keys + ".gz", beside + ".gz"}) {
    if (PathExists(keys)) return keys;
  }
  return "";
}

}  // namespace

bool IsNpy(const InputFile& file) { return file.head().starts_with(kNpyMagic); }

absl::StatusOr<StoredArray> ReadNpyKeys(const SharedFile& file) {
  HOTROW_ASSIGN_OR_RETURN(NpyContents npy, ReadNpyHeader(file));
  if (!npy.array.type.is_integer()) return file->Fault("holds floats, but keys are integers");
  if (npy.shape.size() != 1 && (npy.shape.size() != 2 || npy.shape[1] != 1)) {
    return file->Fault("has shape ({}), but keys are a 1-D array", absl::StrJoin(npy.shape, ", "));
  }
  npy.array.rows = npy.shape[0];
  return npy.array;
}

SourceOr OpenNpy(const SharedFile& file, const ImportOptions& options) {
  HOTROW_ASSIGN_OR_RETURN(NpyContents npy, ReadNpyHeader(file));
  if (npy.array.type.is_integer()) {
    return file->Fault("holds integers, but rows are floats. A file of keys goes with --keys");
  }
  if (npy.shape.size() != 2) {
    return file->Fault("has shape ({}), but rows are a 2-D array", absl::StrJoin(npy.shape, ", "));
  }
  npy.array.rows = npy.shape[0];
  npy.array.columns = npy.shape[1];
  std::string key_file = options.key_file;
  if (key_file.empty() && !options.row_numbers) key_file = FindKeysOf(file->path());
  return OpenArray(std::move(npy.array), key_file, options);
}

std::string NpyHeader(std::string_view descr, std::span<const uint64_t> shape) {
  constexpr size_t kLiteralBytes = 118;  // With the 10 before it, a multiple of 64.
  const std::string literal =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}{}), }}", descr,
                  absl::StrJoin(shape, ", "), shape.size() == 1 ? "," : "");
  return std::string(kNpyMagic) + std::string{1, 0, kLiteralBytes, 0} +
         fmt::format("{:<{}}\n", literal, kLiteralBytes - 1);
}

NpyPair::NpyPair(const std::string& path)
    : rows(internal::FollowLinks(path)),
      keys(KeysPathBeside(rows)),
      next_rows(rows + ".next"),
      next_keys(keys + ".next") {}

bool NpyPair::KeysAreLate() const { return PathExists(next_keys) && !PathExists(next_rows); }

}  // namespace hotrow::transfer
