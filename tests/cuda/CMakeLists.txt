# The worker cache's tests. cache_test runs them on the CPU and a real GPU, and emulated_cache_test
# on the emulator.

# Test code that is compiled once and linked into several programs.
function(hotrow_test_objects name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_library(${name} OBJECT ${arg_SOURCES})
  target_link_libraries(${name} PUBLIC hotrow_common GTest::gmock ${arg_LIBRARIES})
  target_compile_options(${name} PRIVATE ${HOTROW_QUICK_BUILD})
endfunction()

hotrow_test_objects(cache_suite
  SOURCES cache_device_test.cc cache_test.cc device_driver.cc feed_faults_test.cc feed_test.cc
          late_fill_test.cc serving_load.cc serving_test.cc stopped_update_test.cc stress_test.cc
          warm_start_test.cc model_cache_test.cc
  LIBRARIES hotrow_model hotrow_process hotrow_service)

hotrow_test(cache_test SOURCES devices.cc LIBRARIES cache_suite hotrow)
if(HOTROW_NVCC)
  target_sources(cache_test PRIVATE gpu_serving_test.cc gpu_test.cc graph_test.cc
                                    serving_formats_test.cc)
  hotrow_add_kernels(cache_test row_math_kernels.cu)
  target_link_libraries(cache_test PRIVATE hotrow_cuda_runtime)
endif()

hotrow_test_objects(emulated_gpu_suite SOURCES devices.cc emulated_gpu_test.cc gpu_serving_test.cc
                                               gpu_test.cc graph_test.cc serving_formats_test.cc
                    LIBRARIES hotrow_client hotrow_emulator)
hotrow_add_emulated_sources(emulated_gpu_suite row_math_kernels.cu)
hotrow_test(emulated_cache_test LIBRARIES cache_suite emulated_gpu_suite hotrow_cuda_emulated)
add_dependencies(cache_test hotrow_cli)
add_dependencies(emulated_cache_test hotrow_cli)

set(bench ${PROJECT_SOURCE_DIR}/bench/gpu)
hotrow_test_objects(emulated_benchmarks
  SOURCES ${bench}/harness.cc ${bench}/hits.cc ${bench}/limits.cc ${bench}/read_through.cc
          ${bench}/serving.cc ${bench}/shapes.cc ${bench}/training_step.cc
  LIBRARIES hotrow_train hotrow_service hotrow_cuda_emulated)
hotrow_add_emulated_sources(emulated_benchmarks ${bench}/gather_kernel.cu)
hotrow_test(gpu_bench_test SOURCES gpu_bench_test.cc LIBRARIES emulated_benchmarks)
# Stands in for gpu_bench when the GPU bundle is rehearsed.
add_executable(emulated_gpu_bench ${bench}/main.cc)
target_link_libraries(emulated_gpu_bench PRIVATE emulated_benchmarks)
# The GPU bundle takes gpu_bench, which needs none of the other benchmarks' packages.
if(NOT HOTROW_BENCHMARKS)
  add_subdirectory(${bench} bench)
endif()

hotrow_test(emulator_test LIBRARIES hotrow_emulator)
hotrow_add_emulated_sources(emulator_test ../emulator/emulator_test.cu)

add_custom_target(mutants)

# Builds the emulated tests with FROM replaced by TO in a file of client/cuda/, and checks that TEST
# then fails with SYMPTOM. The mutant's object comes first, so the linker never takes the original.
function(hotrow_mutant name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "FILE;FROM;TO;TEST;SYMPTOM" "SUITES")
  if(NOT arg_SUITES)
    set(arg_SUITES cache_suite emulated_gpu_suite)
  endif()
  set(source ${PROJECT_SOURCE_DIR}/client/cuda/${arg_FILE})
  set_source_files_properties(${source} TARGET_DIRECTORY hotrow_cuda_emulated
                              PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  cmake_path(GET source FILENAME file)
  set(mutant ${CMAKE_CURRENT_BINARY_DIR}/${name}_${file})
  set(scripts ${CMAKE_CURRENT_SOURCE_DIR})
  add_custom_command(
    OUTPUT ${mutant}
    COMMAND ${CMAKE_COMMAND} -DSOURCE=${source} -DOUTPUT=${mutant} -DFROM=${arg_FROM}
            -DTO=${arg_TO} -P ${scripts}/mutate.cmake
    DEPENDS ${source} mutate.cmake
    VERBATIM)
  add_executable(mutant_${name} EXCLUDE_FROM_ALL)
  add_dependencies(mutants mutant_${name})
  add_custom_target(mutate_${name} DEPENDS ${mutant})
  add_dependencies(mutant_${name} mutate_${name})
  hotrow_add_emulated_sources(mutant_${name} ${mutant})
  target_link_libraries(mutant_${name} PRIVATE ${arg_SUITES} hotrow_cuda_emulated GTest::gtest_main)
  add_test(NAME MutantIsCaught.${name}
           COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:mutant_${name}> -DTEST=${arg_TEST}
                   -DSYMPTOM=${arg_SYMPTOM} -P ${scripts}/expect_failure.cmake)
  set_tests_properties(MutantIsCaught.${name} PROPERTIES LABELS mutant_${name})
endfunction()

hotrow_mutant(RemovedEventWait FILE reader.cc
  FROM "scratch_.last_use.Precede(stream_)" TO "absl::OkStatus()"
  TEST "GpuCacheTest.OneThreadMayGoFromStreamToStreamWithoutWaiting/*"
  SYMPTOM "wrong rows|emulated GPU fault")
hotrow_mutant(OutOfBoundsStore FILE fill_kernel.cu
  FROM "{miss.position} * job.stride" TO "{miss.position} * job.stride + 1"
  TEST "GpuCacheTest.KeysAndRowsMayEachBeInHostOrDeviceMemory/*"
  SYMPTOM "emulated GPU fault: access out of bounds")
hotrow_mutant(EarlySlotReuse FILE updater.cc
  FROM "lookups_.OldestEpoch()" TO "UINT64_MAX"
  TEST "EmulatedGpuTest.ALookupStoppedHalfwayKeepsItsSlotsAndHoldsUpNoUpdate"
  SYMPTOM "isn't equal to -1")
hotrow_mutant(SlotsFreedOnReturn FILE reader.cc
  FROM "if (reader.reads_slots())" TO "if (pool.Unregister(*scratch), reader.reads_slots())"
  TEST "EmulatedGpuTest.ALookupThatHitsReturnsBeforeItsRowsAreMovedAndKeepsItsSlots"
  SYMPTOM "Versions")
hotrow_mutant(UnregisteredReplay FILE workspace_pool.cc
  FROM "captured.epoch()" TO "captured.epoch() | kUnregistered"
  TEST "GraphTest.AReplayStoppedHalfwayKeepsItsSlots/*"
  SYMPTOM "a damaged row")

include(train.cmake)
