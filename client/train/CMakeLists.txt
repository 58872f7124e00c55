# The Trainer. Like hotrow_client, it leaves the CUDA device to whoever links it.
add_library(hotrow_train STATIC
  agreement.cc
  batch_shape.cc
  cached_rows.cc
  cpu_batch.cc
  cpu_sums.cc
  cpu_train_device.cc
  gloo_communicator.cc
  gloo_network.cc
  job_checkpoints.cc
  job_rank.cc
  job_setup.cc
  key_routes.cc
  lease_keeper.cc
  led_work.cc
  live_batches.cc
  rank_group.cc
  row_directory.cc
  row_pipeline.cc
  row_slots.cc
  row_writer.cc
  train_steps.cc
  trainer.cc
  trainer_core.cc
)
target_link_libraries(hotrow_train PUBLIC hotrow_client PRIVATE PkgConfig::hwy ${GLOO_LIBRARY})

# Highway includes this file into itself.
set_source_files_properties(cpu_sums.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
