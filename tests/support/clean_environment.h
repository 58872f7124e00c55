// A test program that includes this drops the variables by which its caller's shell would steer
// hotrow, for itself and its children. The list is shared with Python's tests.

#ifndef HOTROW_TESTS_SUPPORT_CLEAN_ENVIRONMENT_H_
#define HOTROW_TESTS_SUPPORT_CLEAN_ENVIRONMENT_H_

#include <gtest/gtest.h>

#include <cstdlib>

namespace hotrow::test {

class CleanEnvironment : public ::testing::Environment {
 public:
  void SetUp() override {
    constexpr const char* kNames[] = {
#include "tests/python/inherited_variables.txt"
    };
    for (const char* name : kNames) unsetenv(name);
  }
};

inline const ::testing::Environment* const kCleanEnvironment =
    ::testing::AddGlobalTestEnvironment(new CleanEnvironment);

}  // namespace hotrow::test

#endif  // HOTROW_TESTS_SUPPORT_CLEAN_ENVIRONMENT_H_
