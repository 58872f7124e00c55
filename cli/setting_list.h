// Each setting of the server: its name, its help, and how its text is read.

#ifndef HOTROW_CLI_SETTING_LIST_H_
#define HOTROW_CLI_SETTING_LIST_H_

#include <string>
#include <vector>

#include "server/service/server.h"

namespace hotrow::cli {

enum class ValueKind : uint8_t { kText, kTexts, kPath, kSize, kCount, kNumber, kBoolean, kSwitch };

struct Setting {
  std::string key;
  ValueKind kind;
  std::string value_name;
  std::string help;
  absl::Status (*set)(const std::string& text, service::ServerOptions& options);
};

std::vector<Setting> Settings();

}  // namespace hotrow::cli

#endif  // HOTROW_CLI_SETTING_LIST_H_
