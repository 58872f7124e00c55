#ifndef HOTROW_TESTS_FUZZ_TARGETS_H_
#define HOTROW_TESTS_FUZZ_TARGETS_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/status.h"

namespace hotrow::fuzz {

// One parser, with what it needs around it.
class Target {
 public:
  virtual ~Target() = default;

  // Valid inputs, to start from.
  virtual std::vector<std::string> Seeds() = 0;
  // Whether the input was taken for valid. Whatever it is, this must return, and soon.
  virtual bool Run(std::string_view input) = 0;
};

inline constexpr const char* kTargetNames[] = {"requests", "log", "manifest", "import", "config"};

// Null for any other name.
std::unique_ptr<Target> MakeTarget(std::string_view name);

std::unique_ptr<Target> MakeRequestTarget();
std::unique_ptr<Target> MakeLogTarget();
std::unique_ptr<Target> MakeManifestTarget();
std::unique_ptr<Target> MakeImportTarget();
std::unique_ptr<Target> MakeConfigTarget();

void Require(const absl::Status& status);
template <typename T>
T Required(absl::StatusOr<T> result) {
  Require(result.status());
  return *std::move(result);
}

// Generations come from the clock, and inputs name them.
inline uint64_t StoppedClockMs() { return 1'000'000'000; }

}  // namespace hotrow::fuzz

#endif  // HOTROW_TESTS_FUZZ_TARGETS_H_
