# The tests of training's GPU device. train_device_test runs them on a real GPU, and
# emulated_train_device_test on the emulator.

set(train_sources devices.cc train_device_test.cc train_rig.cc)
if(HOTROW_NVCC)
  hotrow_test(train_device_test SOURCES ${train_sources} LIBRARIES hotrow hotrow_cuda_runtime)
endif()
hotrow_test_objects(emulated_train_device_suite SOURCES ${train_sources} emulated_train_test.cc
                    LIBRARIES hotrow_train hotrow_emulator)
hotrow_test(emulated_train_device_test LIBRARIES emulated_train_device_suite hotrow_cuda_emulated)

hotrow_mutant(LastArrivalKept FILE train/distinct_kernels.cu SUITES emulated_train_device_suite
  FROM "if (position < other) MinRelaxed" TO "if (position > other) MinRelaxed"
  TEST "TrainDeviceTest.RandomBatchesOfManyFeatures*"
  SYMPTOM "wrong keys")
hotrow_mutant(SlotsAddedEarly FILE train/step_kernels.cu SUITES emulated_train_device_suite
  FROM "+ 1 == pieces" TO "== 0"
  TEST "TrainDeviceTest.HotKeysAreSummedInPieces*"
  SYMPTOM "wrong (sums|rows)")
hotrow_mutant(EarlyUploadReuse FILE train/stream_call.cc SUITES emulated_train_device_suite
  FROM "old->done.reached()" TO "old != nullptr"
  TEST "TrainDeviceTest.RandomBatchesOfManyFeatures*"
  SYMPTOM "wrong (keys|sums|rows|results)|emulated GPU fault")

set(trainer_suites emulated_trainer_suite hotrow_train)
hotrow_mutant(NanCommitted FILE train/cache/slot_kernels.cu SUITES ${trainer_suites}
  FROM "Load(&args.faults->non_finite_table) != 0" TO "args.faults == nullptr"
  TEST "QueuedStepTest.ANanChangesNoRow*"
  SYMPTOM "Expected equality")
hotrow_mutant(PinnedRowEvicted FILE train/cache/index_kernels.cu SUITES ${trainer_suites}
  FROM "state.stamp != args.stamp" TO "args.stamp != 0"
  TEST "HostTierTest.TablesOfSeveralSizes*"
  SYMPTOM "Failure|emulated GPU fault")
hotrow_mutant(PromotionNotAwaited FILE train/cache/row_mover.cc SUITES ${trainer_suites}
  FROM "turn_.Precede(side_.get())" TO "absl::OkStatus()"
  TEST "HostTierTest.RowsThatFitInBothTiers*"
  SYMPTOM "Expected equality")

hotrow_test(nccl_library_test
  SOURCES nccl_library_test.cc ${PROJECT_SOURCE_DIR}/client/cuda/train/nccl_library.cc
  LIBRARIES hotrow_common ${CMAKE_DL_LIBS})
if(HOTROW_NVCC)
  find_package(CUDAToolkit QUIET)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  if(NCCL_INCLUDE_DIR)
    target_include_directories(nccl_library_test SYSTEM PRIVATE ${NCCL_INCLUDE_DIR}
                                                                ${CUDAToolkit_INCLUDE_DIRS})
    target_compile_definitions(nccl_library_test PRIVATE HOTROW_HAS_NCCL_H)
  endif()
endif()

# Builds a mock NCCL, whose path nccl_library_test gets as the macro `name`.
function(hotrow_mock_nccl name file version)
  add_library(mock_${name} MODULE mock_nccl.cc)
  target_compile_definitions(mock_${name} PRIVATE MOCK_VERSION=${version})
  set_target_properties(mock_${name} PROPERTIES OUTPUT_NAME ${file} PREFIX "" SUFFIX ""
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/mock_nccl)
  target_compile_definitions(nccl_library_test PRIVATE ${name}="$<TARGET_FILE:mock_${name}>")
  add_dependencies(nccl_library_test mock_${name})
endfunction()

hotrow_mock_nccl(INSTALLED_NCCL libnccl.so.2 22809)
hotrow_mock_nccl(WHEEL_NCCL libnccl-0a1b2c3d.so 22105)
hotrow_mock_nccl(OLD_NCCL libnccl-old.so 2708)
