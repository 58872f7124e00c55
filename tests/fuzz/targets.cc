#include "tests/fuzz/targets.h"

#include <stdexcept>

namespace hotrow::fuzz {

std::unique_ptr<Target> MakeTarget(std::string_view name) {
  if (name == "requests") return MakeRequestTarget();
  if (name == "log") return MakeLogTarget();
  if (name == "manifest") return MakeManifestTarget();
  if (name == "import") return MakeImportTarget();
  return name == "config" ? MakeConfigTarget() : nullptr;
}

void Require(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

}  // namespace hotrow::fuzz
