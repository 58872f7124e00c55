# The CUDA emulator, and hotrow_cuda_emulated: the sources of hotrow_cuda built against it.

find_package(Boost REQUIRED COMPONENTS context CONFIG)

# Options for code that runs on the emulator's fibers, or switches them. ThreadSanitizer cannot
# follow the switches, and need not: one lock covers all of it.
set(fiber_options "")
if(HOTROW_SANITIZE MATCHES thread)
  set(fiber_options -fno-sanitize=thread)
endif()
set(HOTROW_FIBER_OPTIONS "${fiber_options}" CACHE INTERNAL "")

add_library(hotrow_emulator STATIC
  address_space.cc
  capture_api.cc
  device_api.cc
  grid.cc
  machine.cc
  memory_api.cc
  scheduler.cc
  stream_api.cc
)
target_include_directories(hotrow_emulator PUBLIC include ${PROJECT_SOURCE_DIR}
                                                  ${PROJECT_SOURCE_DIR}/common/include)
target_compile_definitions(hotrow_emulator PUBLIC HOTROW_EMULATED_CUDA)
target_compile_options(hotrow_emulator PUBLIC -Wno-unknown-pragmas PRIVATE ${fiber_options})
target_link_libraries(hotrow_emulator PUBLIC Threads::Threads PRIVATE Boost::context)

# Adds sources to `target`, with each .cu file compiled as C++ for the emulator.
function(hotrow_add_emulated_sources target)
  foreach(source IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH source)
    if(source MATCHES "\\.cu$")
      cmake_path(GET source FILENAME name)
      set(wrapper ${CMAKE_CURRENT_BINARY_DIR}/${target}_${name}.cc)
      file(CONFIGURE OUTPUT ${wrapper} CONTENT "#include \"${source}\"\n")
      set_source_files_properties(${wrapper} PROPERTIES COMPILE_OPTIONS "${HOTROW_FIBER_OPTIONS}"
                                                        SKIP_UNITY_BUILD_INCLUSION ON)
      set(source ${wrapper})
    endif()
    target_sources(${target} PRIVATE ${source})
  endforeach()
endfunction()

add_library(hotrow_cuda_emulated STATIC)
hotrow_add_emulated_sources(hotrow_cuda_emulated ${HOTROW_CUDA_SOURCES} cub.cc nccl.cc)
# In an included file, GCC warns of its communicator's members from the anonymous namespace.
set_source_files_properties(nccl.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(hotrow_cuda_emulated PUBLIC hotrow_cache_device hotrow_emulator)
