#include "common/cgroup.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/status.h"
#include "hotrow/size.h"

namespace hotrow {
namespace {

using CgroupWords = std::vector<std::string>;

// None if there is no such file.
CgroupWords WordsInFile(const std::filesystem::path& path) {
  CgroupWords words;
  std::ifstream file(path);
  for (std::string word; file >> word;) words.push_back(word);
  return words;
}

// No limit is written "max" in version 2, and -1 or nearly 2^63 in version 1.
std::optional<uint64_t> LimitAt(const CgroupWords& words, size_t index) {
  uint64_t limit = 0;
  const bool is_number = index < words.size() && absl::SimpleAtoi(words[index], &limit);
  return is_number && limit > 0 && limit < uint64_t{1} << 62 ? std::optional(limit) : std::nullopt;
}

// A group has only the files of its version and its controllers.
void TightenBy(const std::filesystem::path& group, CgroupLimits& limits) {
  const auto cpu = [&](std::optional<uint64_t> quota, std::optional<uint64_t> period) {
    if (quota && period) limits.cores = std::min(limits.cores, (*quota + *period - 1) / *period);
  };
  const auto memory = [&](std::optional<uint64_t> bytes) {
    if (bytes) limits.memory_bytes = std::min(limits.memory_bytes, *bytes);
  };
  const CgroupWords cpu_max = WordsInFile(group / "cpu.max");
  cpu(LimitAt(cpu_max, 0), LimitAt(cpu_max, 1));
  memory(LimitAt(WordsInFile(group / "memory.max"), 0));

  cpu(LimitAt(WordsInFile(group / "cpu.cfs_quota_us"), 0),
      LimitAt(WordsInFile(group / "cpu.cfs_period_us"), 0));
  const CgroupWords own = WordsInFile(group / "memory.limit_in_bytes");
  if (own.empty()) return;
  memory(LimitAt(own, 0));
  // This one includes the ancestors that a container does not see.
  const CgroupWords stat = WordsInFile(group / "memory.stat");
  memory(LimitAt(stat, std::ranges::find(stat, "hierarchical_memory_limit") - stat.begin() + 1));
}

struct CgroupMount {
  std::string root;  // The group that is mounted.
  std::string point;
  CgroupWords options;  // In version 1 they name the controllers. Version 2 has one, "".
};

// A line is "ID PARENT DEVICE ROOT POINT ... - TYPE SOURCE OPTIONS", with octal escapes in paths.
std::vector<CgroupMount> ReadCgroupMounts(const std::string& path) {
  std::vector<CgroupMount> mounts;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const CgroupWords fields = absl::StrSplit(line, ' ');
    if (fields.size() < 10) continue;
    const std::string& type = fields[fields.size() - 3];
    if (type != "cgroup" && type != "cgroup2") continue;
    CgroupMount mount = {.options = absl::StrSplit(type == "cgroup" ? fields.back() : "", ',')};
    if (absl::CUnescape(fields[3], &mount.root) && absl::CUnescape(fields[4], &mount.point)) {
      mounts.push_back(std::move(mount));
    }
  }
  return mounts;
}

}  // namespace

CgroupLimits ReadCgroupLimits(const std::string& process) {
  CgroupLimits limits;
  const std::vector<CgroupMount> mounts = ReadCgroupMounts(process + "/mountinfo");
  std::ifstream file(process + "/cgroup");
  for (std::string line; std::getline(file, line);) {
    const CgroupWords fields =
        absl::StrSplit(line, absl::MaxSplits(':', 2));  // ID:CONTROLLERS:PATH
    if (fields.size() != 3) continue;
    const std::string controller = fields[1].substr(0, fields[1].find(','));
    for (const CgroupMount& mount : mounts) {
      if (std::ranges::count(mount.options, controller) == 0) continue;
      const auto below = std::filesystem::path(fields[2]).lexically_relative(mount.root);
      if (below.empty() || *below.begin() == "..") continue;
      std::filesystem::path group = mount.point;
      TightenBy(group, limits);
      for (const std::filesystem::path& name : below) {
        if (name != ".") TightenBy(group /= name, limits);
      }
    }
  }
  return limits;
}

uint64_t DefaultBudgetWithin(const CgroupLimits& limits) {
  return std::min(kGiB, limits.memory_bytes / 2);
}

absl::Status CheckBudgetFits(std::string_view what, uint64_t bytes, const CgroupLimits& limits) {
  // A store is guaranteed to stay within 110% of its budget and 64 MiB. Small ones need less.
  const uint64_t program_bytes = std::min(64 * kMiB, limits.memory_bytes / 4);
  const uint64_t most = (limits.memory_bytes - program_bytes) / 11 * 10;
  if (limits.memory_bytes == CgroupLimits::kNone || bytes <= most) return absl::OkStatus();
  return Invalid(
      "{} is {}, but this process's container (its cgroup) has {} of memory: choose at most {} "
      "MiB, or raise that limit",
      what, FormatSize(bytes), FormatSize(limits.memory_bytes), most / kMiB);
}

}  // namespace hotrow
