#include "client/transfer/safetensors.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <nlohmann/json.hpp>

#include "absl/strings/str_join.h"
#include "client/transfer/array_source.h"
#include "client/transfer/readers.h"
#include "client/transfer/text_cells.h"
#include "common/counted.h"

namespace hotrow::transfer {
namespace {

constexpr char kKeysTensor[] = "keys";
constexpr size_t kLengthBytes = 8;
// Some 30,000 tensors. Parsed, a header takes many times its size.
constexpr uint64_t kLongestTensorHeader = 4 * kMiB;

struct Tensor {
  std::string dtype;
  std::vector<uint64_t> shape;
  std::vector<uint64_t> offsets;  // Of its start and its end, from the header's end.
};

struct Tensors {
  uint64_t data_start = 0;
  std::map<std::string, Tensor> by_name;
};

std::optional<Scalar> TensorScalar(const std::string& dtype) {
  using Kind = Scalar::Kind;
  const std::map<std::string, Scalar> scalars = {
      {"F16", {Kind::kFloat, 2}},       {"F32", {Kind::kFloat, 4}},    {"F64", {Kind::kFloat, 8}},
      {"BF16", {Kind::kBrainFloat, 2}}, {"I32", {Kind::kSigned, 4}},   {"I64", {Kind::kSigned, 8}},
      {"U32", {Kind::kUnsigned, 4}},    {"U64", {Kind::kUnsigned, 8}},
  };
  const auto found = scalars.find(dtype);
  if (found == scalars.end()) return std::nullopt;
  return found->second;
}

bool ReadCounts(const nlohmann::json& entry, const char* field, std::vector<uint64_t>& counts) {
  const auto list = entry.find(field);
  if (list == entry.end() || !list->is_array()) return false;
  for (const nlohmann::json& count : *list) {
    if (!count.is_number_unsigned()) return false;
    counts.push_back(count.get<uint64_t>());
  }
  return true;
}

std::optional<Tensor> ReadTensor(const nlohmann::json& entry) {
  Tensor tensor;
  const auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string() || !ReadCounts(entry, "shape", tensor.shape) ||
      !ReadCounts(entry, "data_offsets", tensor.offsets) || tensor.offsets.size() != 2 ||
      tensor.offsets[0] > tensor.offsets[1]) {
    return std::nullopt;
  }
  tensor.dtype = dtype->get<std::string>();
  return tensor;
}

// The tensors must fill the rest of the file, without gaps or overlaps.
absl::Status CheckTensorPlaces(const InputFile& file, const Tensors& tensors) {
  std::multimap<std::vector<uint64_t>, std::string> in_order;
  for (const auto& [name, tensor] : tensors.by_name) in_order.emplace(tensor.offsets, name);
  const uint64_t present = file.size() - tensors.data_start;
  uint64_t end = 0;
  for (const auto& [offsets, name] : in_order) {
    if (offsets[1] > present) {
      return file.Fault("is cut short at byte {}: tensor {} needs {} more", file.size(),
                        Quote(name), Counted(offsets[1] - present, "byte"));
    }
    if (offsets[0] != end) {
      return file.Fault("has a wrong header: tensor {} has offset {}, where {} was to follow",
                        Quote(name), offsets[0], end);
    }
    end = offsets[1];
  }
  if (end == present) return absl::OkStatus();
  return file.Fault("should have ended at byte {}, with its last tensor, but has {} bytes",
                    tensors.data_start + end, file.size());
}

absl::StatusOr<Tensors> ReadTensors(const InputFile& file) {
  uint64_t length = 0;
  HOTROW_RETURN_IF_ERROR(file.ReadAt(0, kLengthBytes, &length));
  if (length > file.size() - kLengthBytes) {
    return file.Fault(
        "is cut short or is not safetensors: byte 0 gives a header of {} bytes, in a file of {}",
        length, file.size());
  }
  if (length > kLongestTensorHeader) {
    return file.Fault("has a header of {}, and at most {} are read", FormatSize(length),
                      FormatSize(kLongestTensorHeader));
  }
  std::string text(length, 0);
  HOTROW_RETURN_IF_ERROR(file.ReadAt(kLengthBytes, length, text.data()));
  nlohmann::json header;
  try {
    header = nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    return file.Fault("has a header that is not JSON: {}", Quote(error.what()));
  }
  if (!header.is_object()) return file.Fault("has a header that is not a JSON object");
  Tensors tensors = {kLengthBytes + length};
  for (const auto& entry : header.items()) {
    if (entry.key() == "__metadata__") continue;
    std::optional<Tensor> tensor = ReadTensor(entry.value());
    if (!tensor) {
      return file.Fault("has a wrong header: tensor {} needs a dtype, a shape and two offsets",
                        Quote(entry.key()));
    }
    tensors.by_name[entry.key()] = *std::move(tensor);
  }
  HOTROW_RETURN_IF_ERROR(CheckTensorPlaces(file, tensors));
  return tensors;
}

// The tensor has one or two axes.
absl::StatusOr<StoredArray> ArrayOfTensor(const SharedFile& file, const Tensors& tensors,
                                          const std::string& name, bool of_keys) {
  const Tensor& tensor = tensors.by_name.at(name);
  const std::optional<Scalar> type = TensorScalar(tensor.dtype);
  if (!type || type->is_integer() != of_keys) {
    return file->Fault("has tensor {} of dtype {}, but it must be {}", Quote(name),
                       Quote(tensor.dtype),
                       of_keys ? "I64, U64, I32 or U32" : "F32, F16, BF16 or F64");
  }
  const uint64_t bytes = tensor.offsets[1] - tensor.offsets[0];
  if (bytes != BytesOfShape(tensor.shape, type->bytes)) {
    return file->Fault("has a wrong header: tensor {} has shape [{}] of {}, but {}", Quote(name),
                       absl::StrJoin(tensor.shape, ", "), tensor.dtype, Counted(bytes, "byte"));
  }
  return StoredArray{file, tensors.data_start + tensor.offsets[0], *type, tensor.shape[0],
                     of_keys ? 1 : tensor.shape[1]};
}

// One axis, or two of which the second has length 1.
bool IsColumn(const Tensor& tensor) {
  return tensor.shape.size() == 1 || (tensor.shape.size() == 2 && tensor.shape[1] == 1);
}

bool HasIntegers(const Tensor& tensor) {
  return tensor.dtype.starts_with('I') || tensor.dtype.starts_with('U');
}

// Empty if the keys are the row numbers.
absl::StatusOr<std::string> ChooseKeyTensor(const InputFile& file, const Tensors& tensors,
                                            const std::string& of_rows, const std::string& wanted) {
  std::vector<std::string> columns;
  for (const auto& [name, tensor] : tensors.by_name) {
    if (name != of_rows && IsColumn(tensor)) columns.push_back(name);
  }
  if (!wanted.empty()) return ChooseName(file.path(), "1-D tensor", columns, wanted);
  if (std::ranges::count(columns, kKeysTensor) != 0) return kKeysTensor;
  for (const std::string& name : columns) {
    const Tensor& tensor = tensors.by_name.at(name);
    const bool fits =
        HasIntegers(tensor) && tensor.shape[0] == tensors.by_name.at(of_rows).shape[0];
    if (!fits && !NamesAKey(name)) continue;
    return file.Fault(
        "has tensor {0} beside the rows: add --key-tensor {0} if it has their keys, or "
        "--row-numbers to key them from 0",
        Quote(name));
  }
  return "";
}

}  // namespace

bool IsSafetensors(const InputFile& file) {
  // A length below 2^32, and the start of the JSON.
  return file.head().size() > kLengthBytes &&
         file.head().substr(4).starts_with(std::string_view("\0\0\0\0{", 5));
}

SourceOr OpenSafetensors(const SharedFile& packed, const ImportOptions& options) {
  HOTROW_ASSIGN_OR_RETURN(const SharedFile file, InputFile::Unpacked(packed));
  HOTROW_ASSIGN_OR_RETURN(const Tensors tensors, ReadTensors(*file));
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors.by_name) {
    if (tensor.shape.size() == 2 && !(IsColumn(tensor) && HasIntegers(tensor)))
      names.push_back(name);
  }
  HOTROW_ASSIGN_OR_RETURN(const std::string name,
                          ChooseName(file->path(), "2-D tensor", names, options.name));
  HOTROW_ASSIGN_OR_RETURN(StoredArray rows, ArrayOfTensor(file, tensors, name, false));
  std::string of_keys;
  if (options.key_file.empty() && !options.row_numbers) {
    HOTROW_ASSIGN_OR_RETURN(of_keys, ChooseKeyTensor(*file, tensors, name, options.key_tensor));
  }
  if (of_keys.empty()) return OpenArray(std::move(rows), options.key_file, options);
  HOTROW_ASSIGN_OR_RETURN(StoredArray keys, ArrayOfTensor(file, tensors, of_keys, true));
  if (keys.rows != rows.rows) {
    return file->Fault("has {} in tensor {}, but {} in tensor {}", Counted(keys.rows, "key"),
                       Quote(of_keys), Counted(rows.rows, "row"), Quote(name));
  }
  std::vector<KeyedArray> parts;
  parts.push_back({KeysIn(std::move(keys)), std::move(rows)});
  return OpenArrays(std::move(parts), "tensor " + Quote(of_keys));
}

std::string SafetensorsHeader(uint64_t rows, uint32_t dim, bool keys_first) {
  constexpr uint64_t kJsonBytes = 248;
  const uint64_t key_bytes = rows * sizeof(Key);
  const uint64_t row_bytes = rows * dim * sizeof(float);
  const uint64_t keys_at = keys_first ? 0 : row_bytes;
  const uint64_t rows_at = keys_first ? key_bytes : 0;
  const std::string json = fmt::format(
      R"({{"embeddings":{{"dtype":"F32","shape":[{},{}],"data_offsets":[{},{}]}},)"
      R"("{}":{{"dtype":"I64","shape":[{}],"data_offsets":[{},{}]}}}})",
      rows, dim, rows_at, rows_at + row_bytes, kKeysTensor, rows, keys_at, keys_at + key_bytes);
  std::string header(kLengthBytes, 0);
  std::memcpy(header.data(), &kJsonBytes, kLengthBytes);
  return header + fmt::format("{:<{}}", json, kJsonBytes);
}

}  // namespace hotrow::transfer
