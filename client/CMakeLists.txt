# What every cache device builds on.
add_library(hotrow_cache_device STATIC cache/bag_checks.cc cache/passes.cc cache/row_arrays.cc
                                       train/row_cache.cc train/row_pages.cc)
target_include_directories(hotrow_cache_device PUBLIC include)
target_link_libraries(hotrow_cache_device PUBLIC hotrow_common)

add_subdirectory(cuda)

# Everything but OpenCudaDevice, so that tests can link the emulated one instead.
add_library(hotrow_client STATIC
  cache/cache.cc
  cache/cache_updater.cc
  cache/cached_tables.cc
  cache/choose_device.cc
  cache/cpu_device.cc
  cache/cpu_lookup.cc
  cache/fill_guard.cc
  cache/freshness.cc
  cache/hot_keys_file.cc
  cache/miss_queue.cc
  cache/row_keeper.cc
  cache/subscription.cc
  cache/veil.cc
  cache/warm_start.cc
  cache/worker_cache.cc
  checkpoint/checkpoint_calls.cc
  checkpoint/job_watch.cc
  checkpoint/load.cc
  checkpoint/manifest.cc
  checkpoint/save.cc
  checkpoint/step_runner.cc
  checkpoint/store_checkpoints.cc
  cluster.cc
  draft_file.cc
  embedded.cc
  followed_table.cc
  metrics.cc
  remote/caller.cc
  remote/change_calls.cc
  remote/connection_pool.cc
  remote/credentials.cc
  remote/exchange.cc
  remote/key_split.cc
  remote/remote_backend.cc
  remote/remote_catalog.cc
  remote/remote_checkpoints.cc
  remote/remote_cluster.cc
  remote/request_ids.cc
  remote/router.cc
  remote/row_calls.cc
  remote/training_calls.cc
  session.cc
  staging.cc
  store.cc
  table.cc
  table_writes.cc
)
target_link_libraries(hotrow_client
  PUBLIC hotrow_cache_device
  PRIVATE absl::flat_hash_set hotrow_engine hotrow_wire PkgConfig::xxhash)

add_subdirectory(model)
add_subdirectory(train)
add_subdirectory(transfer)

# What applications link.
add_library(hotrow INTERFACE)
target_link_libraries(hotrow INTERFACE hotrow_model hotrow_train hotrow_transfer hotrow_cuda)
target_compile_features(hotrow INTERFACE cxx_std_20)
add_library(hotrow::hotrow ALIAS hotrow)
