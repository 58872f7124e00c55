// Reading, writing, measuring and damaging whole files.

#ifndef HOTROW_TESTS_SUPPORT_FILES_H_
#define HOTROW_TESTS_SUPPORT_FILES_H_

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

namespace hotrow::test {

inline std::string ReadFile(const std::filesystem::path& path) {
  return (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
}

inline void WriteFile(const std::filesystem::path& path, std::string_view bytes) {
  if (!(std::ofstream(path, std::ios::binary) << bytes << std::flush)) {
    throw std::runtime_error("cannot write " + path.string());
  }
}

inline void FlipBit(const std::filesystem::path& path, size_t offset) {
  std::string contents = ReadFile(path);
  contents.at(offset) ^= 0x10;
  WriteFile(path, contents);
}

inline std::filesystem::path LargestFile(const std::string& folder, const std::string& extension) {
  std::filesystem::path largest;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() != extension) continue;
    if (largest.empty() || entry.file_size() > file_size(largest)) largest = entry.path();
  }
  return largest;
}

// Of the files in and below a directory, which others may be changing.
inline uint64_t BytesUnder(const std::string& path) {
  uint64_t bytes = 0;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(path, error), end;
       !error && entry != end; entry.increment(error)) {
    std::error_code gone;
    const uint64_t size = entry->file_size(gone);
    if (!gone) bytes += size;
  }
  return bytes;
}

}  // namespace hotrow::test

#endif  // HOTROW_TESTS_SUPPORT_FILES_H_
