# The trainer's tests. train_test runs them on the CPU and a real GPU, and emulated_train_test on
# the emulator.

hotrow_test_objects(train_suite
  SOURCES random_calls_test.cc ranks_test.cc recording.cc resume_test.cc row_cache_test.cc
          trainer_outage_test.cc trainer_store_test.cc trainer_test.cc
  LIBRARIES hotrow_train hotrow_process hotrow_service)

hotrow_test(train_test
  SOURCES ../cluster/private_network.cc ../cuda/devices.cc led_work_test.cc main.cc
          processes_test.cc
          rank_process.cc reference_test.cc trainer_server_test.cc
  LIBRARIES train_suite hotrow hotrow_process hotrow_service)
add_dependencies(train_test hotrow_cli)
if(HOTROW_NVCC)
  target_sources(train_test PRIVATE formats_test.cc gpu_trainer_test.cc host_tier_test.cc
                                    queued_step_test.cc)
  target_link_libraries(train_test PRIVATE hotrow_cuda_runtime)
endif()

hotrow_test_objects(emulated_trainer_suite
  SOURCES ../cuda/devices.cc emulated_costs_test.cc emulated_ranks_test.cc formats_test.cc
          gpu_trainer_test.cc host_tier_test.cc queued_step_test.cc
  LIBRARIES hotrow_train hotrow_emulator)
hotrow_test(emulated_train_test
  LIBRARIES train_suite emulated_trainer_suite hotrow_train hotrow_cuda_emulated)
add_dependencies(emulated_train_test hotrow_cli)
