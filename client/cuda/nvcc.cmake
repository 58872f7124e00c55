# Finds a usable nvcc and compiles kernels with it.
#
# CMake's own CUDA language is not used: the oldest CMake that we support cannot ask nvcc for
# C++20, and enabling a language is fatal when it fails, where we want a CPU-only build.

# Sets `result` to nvcc's options for CMAKE_CUDA_ARCHITECTURES. By default that is machine code for
# each major family from 75 on, which runs on the whole family, and PTX for GPUs still to come.
function(hotrow_nvcc_architectures result)
  set(architectures ${CMAKE_CUDA_ARCHITECTURES})
  if(NOT architectures)
    execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --list-gpu-code OUTPUT_VARIABLE known)
    string(REGEX MATCHALL "[0-9]+" known "${known}")
    list(FILTER known INCLUDE REGEX "^(75|[89]0|[1-9][0-9]0)$")
    list(SORT known COMPARE NATURAL)
    list(POP_BACK known newest)
    list(TRANSFORM known APPEND -real)
    set(architectures ${known} ${newest})
  endif()

  set(options)
  foreach(architecture IN LISTS architectures)
    if(NOT architecture MATCHES "^([0-9]+[a-z]?)(-real|-virtual)?$")
      list(APPEND options -arch=${architecture})  # native, all or all-major
      continue()
    endif()
    if(NOT CMAKE_MATCH_2 STREQUAL "-virtual")
      list(APPEND options -gencode=arch=compute_${CMAKE_MATCH_1},code=sm_${CMAKE_MATCH_1})
    endif()
    if(NOT CMAKE_MATCH_2 STREQUAL "-real")
      list(APPEND options -gencode=arch=compute_${CMAKE_MATCH_1},code=compute_${CMAKE_MATCH_1})
    endif()
  endforeach()
  set(${result} ${options} PARENT_SCOPE)
endfunction()

# Sets HOTROW_NVCC to the command that compiles kernels. If there is none, it is left empty and
# `why_not` says why.
macro(hotrow_find_nvcc why_not)
  set(HOTROW_NVCC "" CACHE INTERNAL "")
  if(HOTROW_CUDA)
    find_package(CUDAToolkit QUIET)
  endif()
  if(NOT HOTROW_CUDA)
    set(${why_not} "HOTROW_CUDA is OFF")
  elseif(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
    set(${why_not} "nvcc was not found")
  elseif(CUDAToolkit_VERSION VERSION_LESS 12.0)
    set(${why_not} "nvcc ${CUDAToolkit_VERSION} is older than 12.0")
  else()
    set(host_compiler ${CMAKE_CXX_COMPILER})
    if(CMAKE_CUDA_HOST_COMPILER)
      set(host_compiler ${CMAKE_CUDA_HOST_COMPILER})
    endif()
    set(nvcc ${CUDAToolkit_NVCC_EXECUTABLE} -ccbin ${host_compiler} -std=c++20)
    file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/probe.cu "__global__ void Probe() {}\n")
    execute_process(COMMAND ${nvcc} -c probe.cu WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
                    RESULT_VARIABLE failed ERROR_VARIABLE complaint OUTPUT_QUIET)
    if(failed)
      message(NOTICE "${complaint}")
      set(${why_not} "nvcc does not work with the host compiler (see CMAKE_CUDA_HOST_COMPILER)")
    else()
      hotrow_nvcc_architectures(architectures)
      # Row maths must give the CPU's bits, so no multiply and add may be fused.
      list(APPEND nvcc ${architectures} -O3 --fmad=false -lineinfo -Xcompiler=-fPIC,-Wall,-Wextra
                       -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
      if(HOTROW_WERROR)
        list(APPEND nvcc --Werror=all-warnings -Xcompiler=-Werror)
      endif()
      set(HOTROW_NVCC "${nvcc}" CACHE INTERNAL "")
    endif()
  endif()
endmacro()

# Compiles the given .cu files into `target`.
function(hotrow_add_kernels target)
  foreach(source IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source FILENAME name)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${target}_${name}.o)
    add_custom_command(
      OUTPUT ${object}
      COMMAND ${CMAKE_CUDA_COMPILER_LAUNCHER} ${HOTROW_NVCC} -I${PROJECT_SOURCE_DIR}
              -I${PROJECT_SOURCE_DIR}/common/include -MD -MF ${object}.d -c ${source} -o ${object}
      DEPENDS ${source}
      DEPFILE ${object}.d
      COMMENT "Building CUDA object ${name}.o"
      VERBATIM)
    target_sources(${target} PRIVATE ${object})
  endforeach()
endfunction()
