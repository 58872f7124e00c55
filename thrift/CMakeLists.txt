set(generated_dir ${CMAKE_CURRENT_BINARY_DIR}/generated)
set(generated_sources Hotrow Peer hotrow_types peer_types)
list(TRANSFORM generated_sources PREPEND ${generated_dir}/wire/)
list(TRANSFORM generated_sources APPEND .h OUTPUT_VARIABLE generated_headers)
list(TRANSFORM generated_sources APPEND .cpp)
add_custom_command(
  OUTPUT ${generated_sources} ${generated_headers}
  COMMAND ${CMAKE_COMMAND} -E make_directory ${generated_dir}/wire
  COMMAND ${THRIFT_COMPILER} --gen cpp:no_skeleton,no_default_operators,moveable_types -recurse
          -out ${generated_dir}/wire ${CMAKE_CURRENT_SOURCE_DIR}/peer.thrift
  DEPENDS hotrow.thrift peer.thrift
  COMMENT "Generating the Thrift code")

add_custom_target(hotrow_wire_generated DEPENDS ${generated_sources})

add_library(hotrow_wire STATIC
  catalog_conversions.cc checkpoint_conversions.cc cluster_conversions.cc conversions.cc
  dial.cc framed_socket.cc spinner.cc training_conversions.cc
  ${generated_sources})
add_dependencies(hotrow_wire hotrow_wire_generated)
set_source_files_properties(${generated_sources} PROPERTIES
                            COMPILE_OPTIONS "-w;${HOTROW_QUICK_BUILD}"
                            SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(hotrow_wire SYSTEM PUBLIC ${generated_dir})
target_link_libraries(hotrow_wire PUBLIC hotrow_net PkgConfig::thrift)

target_sources(hotrow_wire PRIVATE unfilled_string.cc)
set_source_files_properties(unfilled_string.cc PROPERTIES
                            COMPILE_OPTIONS -std=c++2b SKIP_UNITY_BUILD_INCLUSION ON)
