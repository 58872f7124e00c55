# find_package(hotrow) gives the target hotrow::hotrow.
include(CMakeFindDependencyMacro)
find_dependency(absl)
include(${CMAKE_CURRENT_LIST_DIR}/hotrow-targets.cmake)
