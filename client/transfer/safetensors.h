#ifndef HOTROW_CLIENT_TRANSFER_SAFETENSORS_H_
#define HOTROW_CLIENT_TRANSFER_SAFETENSORS_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "common/input/input_file.h"

namespace hotrow::transfer {

// For TransferResult::keys.
inline constexpr std::string_view kKeysOfSafetensors = "tensor \"keys\"";

bool IsSafetensors(const InputFile& file);

// What goes before an export's fp32 rows and int64 keys. Its length is always the same, and a
// multiple of 8.
std::string SafetensorsHeader(uint64_t rows, uint32_t dim, bool keys_first);

}  // namespace hotrow::transfer

#endif  // HOTROW_CLIENT_TRANSFER_SAFETENSORS_H_
