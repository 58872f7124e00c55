# gpu_bench, which scripts/gpu-bundle takes to a machine with a GPU. tests/cuda/ runs the same
# benchmarks on the emulator, to check their logic.

if(HOTROW_NVCC)
  add_executable(gpu_bench harness.cc hits.cc limits.cc main.cc read_through.cc serving.cc
                           shapes.cc training_step.cc)
  hotrow_add_kernels(gpu_bench gather_kernel.cu)
  target_link_libraries(gpu_bench PRIVATE hotrow hotrow_cuda_runtime hotrow_service)

  add_executable(gpu_batch_bench batch_bench.cc)
  target_link_libraries(gpu_batch_bench PRIVATE hotrow_cuda hotrow_cuda_runtime)
endif()
