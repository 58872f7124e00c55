add_library(hotrow_process STATIC etcd_process.cc local_cluster.cc process.cc)
target_link_libraries(hotrow_process PUBLIC hotrow_common)

if(HOTROW_TESTS AND TARGET hotrow_python)
  add_executable(timekeeper timekeeper_main.cc)
  target_link_libraries(timekeeper PRIVATE hotrow_common)
  add_dependencies(hotrow_python timekeeper)
endif()
