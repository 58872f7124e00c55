#include "cli/command.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "absl/strings/cord.h"
#include "common/status.h"

namespace hotrow::cli {
namespace {

constexpr char kUsageMark[] = "hotrow/usage";

}  // namespace

std::optional<std::string> Arguments::Find(const std::string& name) const {
  if (!Has(name)) return std::nullopt;
  return One(name);
}

absl::Status AsUsageError(absl::Status status) {
  status.SetPayload(kUsageMark, absl::Cord());
  return status;
}

bool IsUsageError(const absl::Status& status) { return status.GetPayload(kUsageMark).has_value(); }

std::string FlagFor(std::string_view setting) {
  std::string flag = "--" + std::string(setting);
  std::replace(flag.begin(), flag.end(), '_', '-');
  return flag;
}

absl::StatusOr<Pairs> ReadPairs(const std::vector<std::string>& words, bool may_be_bare) {
  Pairs pairs;
  for (const std::string& word : words) {
    const size_t equals = word.find('=');
    if (equals == 0 || (equals == std::string::npos && !may_be_bare)) {
      return Invalid("{} is not of the form {}", Quote(word),
                     may_be_bare ? "ROLE=TABLE" : "KEY=VALUE");
    }
    const std::string key = word.substr(0, equals);
    if (!pairs.emplace(key, equals == std::string::npos ? word : word.substr(equals + 1)).second) {
      return Invalid("{} is given twice", Quote(key));
    }
  }
  return pairs;
}

absl::Status Print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) {
    return absl::OkStatus();
  }
  return Error(absl::StatusCode::kInternal, "cannot write to standard output: {}",
               ErrnoText(errno));
}

}  // namespace hotrow::cli
