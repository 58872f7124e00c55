#ifndef HOTROW_COMMON_ENVIRONMENT_H_
#define HOTROW_COMMON_ENVIRONMENT_H_

#include <cstdlib>
#include <string>

namespace hotrow {

// Empty if it is not set.
inline std::string EnvironmentVariable(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace hotrow

#endif  // HOTROW_COMMON_ENVIRONMENT_H_
