add_library(hotrow_common STATIC
  address.cc
  catalog.cc
  cgroup.cc
  deadline.cc
  duplicates.cc
  durability.cc
  endpoint.cc
  file_lock.cc
  fork.cc
  give_way.cc
  key.cc
  logging.cc
  mapped_memory.cc
  row_cache/page_pool.cc
  row_cache/probe.cc
  row_cache/row_cache.cc
  row_cache/row_index.cc
  row_cache/slabs.cc
  row_ops.cc
  row_packing.cc
  size.cc
  small_file.cc
  spec_settings.cc
  status.cc
  table_spec.cc
  thread_pool.cc
  training_backend.cc
  write_checks.cc
)
target_include_directories(hotrow_common PUBLIC ${PROJECT_SOURCE_DIR} include)
target_link_libraries(hotrow_common
  PUBLIC absl::status absl::statusor absl::strings absl::flat_hash_map fmt::fmt Threads::Threads
  PRIVATE PkgConfig::hwy PkgConfig::xxhash spdlog::spdlog)

# Highway includes these files into themselves.
set_source_files_properties(row_ops.cc row_packing.cc row_cache/probe.cc
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# See the head of the file.
set_source_files_properties(row_cache/probe.cc PROPERTIES COMPILE_OPTIONS -fno-sanitize=thread)

add_subdirectory(input)
add_subdirectory(net)
