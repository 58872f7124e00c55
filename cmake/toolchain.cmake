# Language level, warnings and code generation, for every target of the project.

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  hotrow_require_version(g++ GCC ${CMAKE_CXX_COMPILER_VERSION})
elseif(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  hotrow_require_version(clang Clang ${CMAKE_CXX_COMPILER_VERSION})
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

# Compiling a target's files together parses the heavy headers once, which is most of the time. Names
# that are local to a file must therefore be unique in its target. Larger batches would make each
# edit slow.
option(CMAKE_UNITY_BUILD "Compile each target's files in batches" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12 CACHE STRING "Files in such a batch")

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE_PROGRAM})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE_PROGRAM})
endif()

# Row maths must give the same bits everywhere, so no multiply and add may be fused.
set(cxx_flags -ffp-contract=off -fno-math-errno -fno-semantic-interposition
              -Wall -Wextra -Wno-missing-field-initializers)
# With the checkout's path in __FILE__, ccache could not serve one checkout from another's build.
list(APPEND cxx_flags -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 reports these falsely inside std::string and std::optional.
  list(APPEND cxx_flags -Wno-restrict -Wno-maybe-uninitialized)
  # The row cache's fences order only reads that ThreadSanitizer is not shown.
  list(APPEND cxx_flags -Wno-tsan)
endif()
if(HOTROW_WERROR)
  list(APPEND cxx_flags -Werror)
endif()
# For code that is long and seldom hot, such as tests, and so is compiled for build time.
set(HOTROW_QUICK_BUILD -O1)
if(HOTROW_SANITIZE)
  set(HOTROW_QUICK_BUILD -Og)
  list(APPEND cxx_flags -fsanitize=${HOTROW_SANITIZE} -fno-sanitize-recover=all
                        -fno-omit-frame-pointer -O1 -g1)
  # Thrift's headers cast a peer's byte to an enum before they check it. Our own enums have fixed
  # underlying types, so the check has nothing to find in them.
  list(APPEND cxx_flags -fno-sanitize=enum)
  add_link_options(-fsanitize=${HOTROW_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${cxx_flags}>")
