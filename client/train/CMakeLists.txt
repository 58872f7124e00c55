# The Trainer. Like hotrow_client, it leaves the CUDA device to whoever links it.
add_library(hotrow_train STATIC
  agreement.cc
  batch_shape.cc
  cached_rows.cc
  cpu_batch.cc
  cpu_row_cache.cc
  cpu_sums.cc
  cpu_train_device.cc
  gloo_communicator.cc
  gloo_network.cc
  gloo_pair.cc
  job_checkpoints.cc
  job_rank.cc
  job_setup.cc
  key_routes.cc
  lease_keeper.cc
  led_work.cc
  live_batches.cc
  norms.cc
  rank_group.cc
  row_directory.cc
  row_pipeline.cc
  row_reader.cc
  row_writer.cc
  step_outcomes.cc
  stream_point.cc
  train_steps.cc
  trainer.cc
  trainer_core.cc
)
target_link_libraries(hotrow_train PUBLIC hotrow_client PRIVATE PkgConfig::hwy ${GLOO_LIBRARY})

# Highway includes this file into itself.
set_source_files_properties(cpu_sums.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Later versions of Gloo make their connections elsewhere than in the pair.
find_file(GLOO_PAIR_HEADER gloo/transport/tcp/pair.h REQUIRED)
file(STRINGS ${GLOO_PAIR_HEADER} gloo_pair_listens REGEX "void handleListening")
if(gloo_pair_listens)
  target_compile_definitions(hotrow_train PUBLIC HOTROW_GUARD_GLOO_PAIRS)
  target_compile_options(hotrow_train PRIVATE -idirafter ${CMAKE_CURRENT_SOURCE_DIR}/missing_headers)
endif()
