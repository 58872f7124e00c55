# Defines hotrow_cuda, the library that holds OpenCudaDevice and OpenCudaTrainDevice.

include(nvcc.cmake)

option(HOTROW_SHARED_KERNELS "Put the kernels in a library that can be replaced" OFF)
mark_as_advanced(HOTROW_SHARED_KERNELS)

set(host_sources
  caller_memory.cc captured_lookup.cc choose_gpu.cc cuda_device.cc geometry.cc gpu_pass.cc
  reader.cc runtime.cc slot_allocator.cc updater.cc workspace_pool.cc
  train/batch_memory.cc train/cuda_batch.cc train/cuda_train_device.cc train/nccl_communicator.cc
  train/stream_call.cc)
set(kernel_sources
  counters.cu fill_kernel.cu lookup_kernels.cu update_kernels.cu
  train/copy_kernels.cu train/distinct_kernels.cu train/forward_kernel.cu train/norm_kernel.cu
  train/route_kernels.cu train/step_kernels.cu)

list(APPEND host_sources
  train/buffers.cc train/cache/gpu_row_cache.cc train/cache/row_index.cc train/cache/row_mover.cc
  train/cache/row_tiers.cc train/cache/side_stream.cc)
list(APPEND kernel_sources train/cache/index_kernels.cu train/cache/slot_kernels.cu)

# The emulator in tests/ builds the same files. It has its own CUB and NCCL.
set(all_sources ${host_sources} ${kernel_sources})
list(TRANSFORM all_sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set(HOTROW_CUDA_SOURCES "${all_sources}" CACHE INTERNAL "")

hotrow_find_nvcc(why_no_cuda)
if(HOTROW_NVCC)
  message(STATUS "Building the CUDA worker cache with nvcc ${CUDAToolkit_VERSION}")
  add_library(hotrow_cuda STATIC ${host_sources} train/nccl_library.cc)
  set(kernel_target hotrow_cuda)
  if(HOTROW_SHARED_KERNELS)
    set(kernel_target hotrow_kernels)
    add_library(hotrow_kernels SHARED)
    set_target_properties(hotrow_kernels PROPERTIES LINKER_LANGUAGE CXX)
    target_link_libraries(hotrow_kernels PRIVATE CUDA::cudart_static)
    target_link_libraries(hotrow_cuda PRIVATE hotrow_kernels)
    # For the GPU bundle, which compiles them again on its host.
    file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/nvcc-command CONTENT "${HOTROW_NVCC}")
  endif()
  hotrow_add_kernels(${kernel_target} ${kernel_sources} train/cub_primitives.cu)
  target_link_libraries(hotrow_cuda PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})

  # For tests and benchmarks that call the CUDA runtime themselves.
  add_library(hotrow_cuda_runtime INTERFACE)
  target_link_libraries(hotrow_cuda_runtime INTERFACE CUDA::cudart_static)
else()
  message(NOTICE "Building CPU-only, without the CUDA worker cache: ${why_no_cuda}")
  add_library(hotrow_cuda STATIC no_cuda.cc)
  target_compile_definitions(hotrow_cuda PRIVATE "HOTROW_WHY_NO_CUDA=\"${why_no_cuda}\"")
endif()
target_link_libraries(hotrow_cuda PUBLIC hotrow_cache_device)
