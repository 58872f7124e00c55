#ifndef HOTROW_SERVER_SERVICE_METHODS_H_
#define HOTROW_SERVER_SERVICE_METHODS_H_

#include <optional>
#include <span>
#include <string_view>

#include "server/service/gates.h"
#include "server/service/security_options.h"

namespace hotrow::service {

// How the server treats a call before it has read the arguments.
struct Method {
  std::string_view name;
  Role role;  // The least that may call it. A few arguments need more.
  std::string_view action;
  std::optional<Work> work;  // The line in which it waits, if any.
  MemoryGate Gates::*frames = &Gates::frames;
};

// The last one stands for every name that the others do not have.
std::span<const Method> AllMethods();
const Method& MethodNamed(std::string_view name);

}  // namespace hotrow::service

#endif  // HOTROW_SERVER_SERVICE_METHODS_H_
