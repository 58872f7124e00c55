#include "tests/fuzz/targets.h"

#include <fstream>
#include <stdexcept>

namespace hotrow::fuzz {

std::unique_ptr<Target> MakeTarget(std::string_view name) {
  if (name == "requests") return MakeRequestTarget();
  if (name == "log") return MakeLogTarget();
  if (name == "manifest") return MakeManifestTarget();
  if (name == "import") return MakeImportTarget();
  return name == "config" ? MakeConfigTarget() : nullptr;
}

void WriteFile(const std::filesystem::path& path, std::string_view bytes) {
  if (!(std::ofstream(path) << bytes << std::flush))
    throw std::runtime_error("cannot write a file");
}

std::string ReadFile(const std::filesystem::path& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

void Require(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

}  // namespace hotrow::fuzz
