// How commands reach the store that --store names.

#ifndef HOTROW_CLI_STORE_ACCESS_H_
#define HOTROW_CLI_STORE_ACCESS_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/command.h"
#include "hotrow/store.h"

namespace hotrow::cli {

// `own`, then --store, --timeout, --token-file and --ca-file.
std::vector<Parameter> WithStoreParameters(std::vector<Parameter> own);
Parameter JsonParameter();
Parameter MemoryParameter();

// The value of `flag`, which was given, as a time of at least 0.
absl::StatusOr<Seconds> ReadSeconds(const Arguments& arguments, const std::string& flag);

// The value of `flag` as a whole number of at least 0, if it was given.
absl::StatusOr<std::optional<uint64_t>> ReadCount(const Arguments& arguments,
                                                  const std::string& flag);

bool NamesDirectory(const std::string& target);

struct StoreAccess {
  static absl::StatusOr<StoreAccess> From(const Arguments& arguments);

  // Opens the store, hands it to `use`, and closes it.
  absl::Status Use(const std::function<absl::Status(const Store&)>& use) const;

  std::string target;
  Seconds timeout = StoreOptions().timeout;
  uint64_t memory_bytes = StoreOptions().memory_bytes;
  bool may_create = false;           // Whether a directory without a store gets one.
  std::string checkpoint_directory;  // For a directory.
  std::optional<std::string> token_file;
  std::optional<std::string> ca_file;
  bool accept_loss = false;  // For a directory.
};

// What a command does with a store. It returns the text for standard output.
using StoreAction = std::function<absl::StatusOr<std::string>(const Store&)>;

// Prints once the store is closed, so that a slow reader does not keep a directory locked.
absl::Status RunOnStore(const Arguments& arguments, const StoreAction& action,
                        bool may_create = false);

}  // namespace hotrow::cli

#endif  // HOTROW_CLI_STORE_ACCESS_H_
