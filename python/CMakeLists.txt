# The Python package. pip builds it through pyproject.toml; with HOTROW_PYTHON it is also laid out in
# the build folder's python/, for PYTHONPATH.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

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
  native/tensors.cc
  native/trainer.cc
  native/transfer.cc
)
target_link_libraries(hotrow_bindings PUBLIC hotrow_model hotrow_train hotrow_transfer)
# nanobind has no target to link in split mode, so these files take their settings from the module.
target_compile_definitions(hotrow_bindings PRIVATE $<TARGET_PROPERTY:hotrow_python,COMPILE_DEFINITIONS>)
target_include_directories(hotrow_bindings SYSTEM PRIVATE ${Python_INCLUDE_DIRS} ${NB_DIR}/include)
nanobind_set_visibility(hotrow_bindings)
nanobind_opt_size(hotrow_bindings)

file(GLOB_RECURSE package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     hotrow/*.py hotrow/*.pyi hotrow/py.typed)

# Makes the package FOLDER/hotrow, whose GPU code is the library `cuda`.
function(hotrow_python_package target folder cuda)
  set(here ${CMAKE_CURRENT_SOURCE_DIR})
  # In split mode the module needs only the stable ABI of Python 3.10. What depends on Python's
  # release is in the package nanobind-backend. That name goes into a macro, where clang-tidy would
  # take a hyphen for a minus.
  nanobind_add_module(${target} BACKEND_MODULE nanobind_backend BACKEND_PYPI nanobind_backend
                      NB_SUPPRESS_WARNINGS native/module.cc)
  target_link_libraries(${target} PRIVATE hotrow_bindings hotrow_model hotrow_train hotrow_transfer
                                          hotrow_client ${cuda})
  # Other modules have their own Abseil, Gloo, Thrift and CUDA runtime, and must not meet ours.
  target_link_options(${target} PRIVATE LINKER:--version-script=${here}/exports.map)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME _native
                                             LIBRARY_OUTPUT_DIRECTORY ${folder}/hotrow)
  # Python would prefer a module that was built for its release alone.
  file(REMOVE ${folder}/hotrow/_native${NB_SUFFIX})
  # Links to files that have since been removed or renamed would dangle.
  file(GLOB_RECURSE links ${folder}/hotrow/*.py)
  foreach(link IN LISTS links)
    if(NOT EXISTS ${link})
      file(REMOVE ${link})
    endif()
  endforeach()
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
