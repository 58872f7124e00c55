# Third-party libraries, all from the distribution.

# RocksDB's own pkg-config and CMake files ask for its compression libraries' development files,
# which a dynamic link does not need.
find_library(ROCKSDB_LIBRARY rocksdb)
find_path(ROCKSDB_INCLUDE_DIR rocksdb/version.h)
if(ROCKSDB_INCLUDE_DIR)
  file(STRINGS ${ROCKSDB_INCLUDE_DIR}/rocksdb/version.h rocksdb_version
       REGEX "^#define ROCKSDB_(MAJOR|MINOR|PATCH) ")
  string(REGEX MATCHALL "[0-9]+" rocksdb_version "${rocksdb_version}")
  list(JOIN rocksdb_version . rocksdb_version)
  hotrow_require_version(librocksdb-dev "RocksDB in ${ROCKSDB_INCLUDE_DIR}" ${rocksdb_version})
endif()

# Whoever builds through pip has run no script that installs them, and sees only this output.
find_program(THRIFT_COMPILER thrift)
find_library(GLOO_LIBRARY gloo)
if(NOT THRIFT_COMPILER OR NOT ROCKSDB_LIBRARY OR NOT ROCKSDB_INCLUDE_DIR OR NOT GLOO_LIBRARY)
  file(STRINGS ${CMAKE_CURRENT_LIST_DIR}/debian-packages.txt packages)
  list(JOIN packages " " packages)
  message(FATAL_ERROR "hotrow needs Thrift, RocksDB, Gloo and other libraries. "
                      "On Debian or Ubuntu:\n  sudo apt-get install ${packages}")
endif()

add_library(hotrow_rocksdb UNKNOWN IMPORTED)
set_target_properties(hotrow_rocksdb PROPERTIES IMPORTED_LOCATION ${ROCKSDB_LIBRARY}
                                                INTERFACE_INCLUDE_DIRECTORIES ${ROCKSDB_INCLUDE_DIR})

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(absl REQUIRED)
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
if(CMAKE_CXX_COMPILER_ID MATCHES "Clang")
  # Clang and GCC mangle one of fmt 9's names differently, so it is not found in the library.
  set_property(TARGET fmt::fmt APPEND PROPERTY INTERFACE_COMPILE_DEFINITIONS FMT_HEADER_ONLY)
endif()
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(spdlog REQUIRED)
find_package(tomlplusplus REQUIRED)

pkg_check_modules(curl REQUIRED IMPORTED_TARGET libcurl>=7.80)
pkg_check_modules(hwy REQUIRED IMPORTED_TARGET libhwy)
pkg_check_modules(icu REQUIRED IMPORTED_TARGET icu-uc)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)
pkg_check_modules(thrift REQUIRED IMPORTED_TARGET thrift)
pkg_check_modules(uring REQUIRED IMPORTED_TARGET liburing)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(zlib REQUIRED IMPORTED_TARGET zlib)
