#include "cli/store_access.h"

#include <unistd.h>

#include <cerrno>
#include <cmath>

#include "absl/strings/numbers.h"
#include "common/address.h"
#include "common/environment.h"
#include "common/status.h"

namespace hotrow::cli {
namespace {

constexpr char kDefaultTarget[] = "hotrow://127.0.0.1:7700";

absl::Status CheckStoreExists(const std::string& directory) {
  if (access((directory + "/CATALOG").c_str(), F_OK) == 0 ||
      (errno != ENOENT && errno != ENOTDIR)) {
    return absl::OkStatus();
  }
  return Error(absl::StatusCode::kNotFound,
               "there is no store at {}: check the path, or start a store there with "
               "`hotrow table create` or `hotrow import`",
               Quote(directory));
}

}  // namespace

bool NamesDirectory(const std::string& target) {
  return target.find("://") == std::string::npos && !Address::Parse(target).ok();
}

std::vector<Parameter> WithStoreParameters(std::vector<Parameter> own) {
  own.push_back(
      {Parameter::Kind::kOption, "--store", "TARGET",
       fmt::format("A server or a directory (default: $HOTROW_STORE, else {})", kDefaultTarget)});
  own.push_back(
      {Parameter::Kind::kOption, "--timeout", "SECONDS",
       fmt::format("For each call to the store (default: {})", StoreOptions().timeout.count())});
  own.push_back({Parameter::Kind::kOption, "--token-file", "FILE",
                 "Has the token for the server (default: $HOTROW_TOKEN or $HOTROW_TOKEN_FILE)"});
  own.push_back({Parameter::Kind::kOption, "--ca-file", "FILE",
                 "Use TLS, and trust these authorities (default: $HOTROW_CA_FILE)"});
  return own;
}

Parameter JsonParameter() { return {Parameter::Kind::kSwitch, "--json", "", "Report as JSON"}; }

Parameter MemoryParameter() {
  return {Parameter::Kind::kOption, "--memory", "SIZE",
          "The budget of a store that is a directory (default: 1 GiB, or half of a smaller "
          "container)"};
}

absl::StatusOr<std::optional<uint64_t>> ReadCount(const Arguments& arguments,
                                                  const std::string& flag) {
  if (!arguments.Has(flag)) return std::nullopt;
  if (uint64_t count = 0; absl::SimpleAtoi(arguments.One(flag), &count)) return count;
  return AsUsageError(
      Invalid("{}: {} is not a whole number of at least 0", flag, Quote(arguments.One(flag))));
}

absl::StatusOr<Seconds> ReadSeconds(const Arguments& arguments, const std::string& flag) {
  const std::string& text = arguments.One(flag);
  double seconds = 0;
  if (absl::SimpleAtod(text, &seconds) && std::isfinite(seconds) && seconds >= 0) {
    return Seconds(seconds);
  }
  return AsUsageError(
      Invalid("{}: {} is not a number of seconds, such as 30 or 0.5", flag, Quote(text)));
}

absl::StatusOr<StoreAccess> StoreAccess::From(const Arguments& arguments) {
  const std::string variable = EnvironmentVariable("HOTROW_STORE");
  StoreAccess access{
      arguments.Find("--store").value_or(variable.empty() ? kDefaultTarget : variable)};
  if (access.target.empty()) {
    return AsUsageError(Invalid("--store is empty: give it hotrow://HOST:PORT or a directory"));
  }
  if (arguments.Has("--timeout")) {
    HOTROW_ASSIGN_OR_RETURN(access.timeout, ReadSeconds(arguments, "--timeout"));
    if (access.timeout == Seconds(0)) return AsUsageError(Invalid("--timeout must be above 0"));
  }
  if (const auto size = arguments.Find("--memory")) {
    const absl::StatusOr<uint64_t> bytes = ParseSize(*size);
    if (!bytes.ok()) return AsUsageError(Annotate(bytes.status(), "--memory"));
    if (!NamesDirectory(access.target)) {
      return AsUsageError(Invalid("--memory is for a directory: a server has its own budget"));
    }
    access.memory_bytes = *bytes;
  }
  access.token_file = arguments.Find("--token-file");
  access.ca_file = arguments.Find("--ca-file");
  access.checkpoint_directory = arguments.Find("--checkpoint-dir").value_or("");
  if (arguments.Has("--checkpoint-dir") &&
      (access.checkpoint_directory.empty() || !NamesDirectory(access.target))) {
    return AsUsageError(Invalid(
        "--checkpoint-dir takes a path, and is for a store that is a directory: a server uses the "
        "one that `hotrow serve` was given"));
  }
  return access;
}

absl::Status StoreAccess::Use(const std::function<absl::Status(const Store&)>& use) const {
  const bool embedded = NamesDirectory(target);
  if (embedded && !may_create) HOTROW_RETURN_IF_ERROR(CheckStoreExists(target));
  const absl::StatusOr<Store> store =
      Store::Open(target, {.timeout = timeout,
                           .memory_bytes = memory_bytes,
                           .checkpoint_directory = checkpoint_directory,
                           .token_file = token_file,
                           .ca_file = ca_file,
                           .accept_loss = accept_loss});
  if (!embedded && absl::IsInvalidArgument(store.status())) return AsUsageError(store.status());
  if (!embedded && absl::IsUnavailable(store.status())) {
    return Error(absl::StatusCode::kUnavailable,
                 "{}. Start a server with `hotrow serve`, or name another target with --store",
                 Message(store.status()));
  }
  HOTROW_RETURN_IF_ERROR(store.status());
  absl::Status status = use(*store);
  status.Update(Annotate(store->Close(), "cannot close the store"));
  return status;
}

absl::Status RunOnStore(const Arguments& arguments, const StoreAction& action, bool may_create) {
  HOTROW_ASSIGN_OR_RETURN(StoreAccess access, StoreAccess::From(arguments));
  access.may_create = may_create;
  std::string output;
  HOTROW_RETURN_IF_ERROR(access.Use([&](const Store& store) {
    HOTROW_ASSIGN_OR_RETURN(output, action(store));
    return absl::OkStatus();
  }));
  return Print(output);
}

}  // namespace hotrow::cli
