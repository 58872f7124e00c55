# The Python package. pip builds it through pyproject.toml; with HOTROW_PYTHON it is also laid out in
# the build folder's python/, for PYTHONPATH.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
# nanobind's own files are not ours to batch or to warn about.
set(our_unity_build ${CMAKE_UNITY_BUILD})
set(CMAKE_UNITY_BUILD OFF)
find_package(nanobind CONFIG REQUIRED)
nanobind_build_library(nanobind-static AS_SYSINCLUDE)
target_compile_options(nanobind-static PRIVATE -w)
set(CMAKE_UNITY_BUILD ${our_unity_build})

add_library(hotrow_bindings OBJECT
  native/arguments.cc
  native/array.cc
  native/cache.cc
  native/calls.cc
  native/checkpoints.cc
  native/cluster.cc
  native/features.cc
  native/metrics.cc
  native/models.cc
  native/reports.cc
  native/store.cc
  native/table.cc
  native/trainer.cc
  native/transfer.cc
)
target_link_libraries(hotrow_bindings PUBLIC hotrow_model hotrow_train hotrow_transfer nanobind-static)
nanobind_set_visibility(hotrow_bindings)
nanobind_opt_size(hotrow_bindings)

file(GLOB_RECURSE package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     hotrow/*.py hotrow/*.pyi hotrow/py.typed)

# Makes the package FOLDER/hotrow, whose GPU code is the library `cuda`.
function(hotrow_python_package target folder cuda)
  set(here ${CMAKE_CURRENT_SOURCE_DIR})
  nanobind_add_module(${target} NB_STATIC NB_SUPPRESS_WARNINGS native/module.cc)
  target_link_libraries(${target} PRIVATE hotrow_bindings hotrow_model hotrow_train hotrow_transfer
                                          hotrow_client ${cuda})
  # Other modules have their own Abseil, Gloo, Thrift and CUDA runtime, and must not meet ours.
  target_link_options(${target} PRIVATE LINKER:--version-script=${here}/exports.map)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME _native
                                             LIBRARY_OUTPUT_DIRECTORY ${folder}/hotrow)
  foreach(file IN LISTS package_files)
    cmake_path(GET file PARENT_PATH parent)
    file(MAKE_DIRECTORY ${folder}/${parent})
    file(CREATE_LINK ${here}/${file} ${folder}/${file} SYMBOLIC)
  endforeach()
endfunction()

hotrow_python_package(hotrow_python ${PROJECT_BINARY_DIR}/python hotrow_cuda)
add_dependencies(hotrow_python hotrow_cli)
if(HOTROW_TESTS)
  hotrow_python_package(hotrow_python_emulated ${PROJECT_BINARY_DIR}/python-emulated
                        hotrow_cuda_emulated)
  target_sources(hotrow_python_emulated PRIVATE ../tests/python/emulator_module.cc)
endif()

if(SKBUILD)
  install(TARGETS hotrow_python LIBRARY DESTINATION hotrow)
  install(TARGETS hotrow_cli RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
endif()
