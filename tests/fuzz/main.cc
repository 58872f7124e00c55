// For libFuzzer. HOTROW_FUZZ names the target, and HOTROW_FUZZ_CORPUS a folder for its seeds.

#include <cstdlib>

#include "tests/fuzz/targets.h"
#include "tests/support/files.h"

namespace {

hotrow::fuzz::Target* target = nullptr;

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const char* const name = std::getenv("HOTROW_FUZZ");
  target = hotrow::fuzz::MakeTarget(name != nullptr ? name : "").release();
  HOTROW_CHECK(target != nullptr);
  const char* const corpus = std::getenv("HOTROW_FUZZ_CORPUS");
  if (corpus == nullptr) return 0;
  size_t number = 0;
  for (const std::string& seed : target->Seeds()) {
    hotrow::test::WriteFile(fmt::format("{}/seed-{}", corpus, ++number), seed);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  target->Run({reinterpret_cast<const char*>(data), size});
  return 0;
}
