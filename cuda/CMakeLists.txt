# ppap::cuda exists only if the toolkit and cuDNN's headers are found. What links it gets
# PPAP_WITH_CUDA.
if(NOT PPAP_CUDA)
  return()
endif()
include(CheckLanguage)
# nvcc 13.0 refuses GCC 16 and stops at C++20, so the kernels alone are compiled through an older GCC.
find_program(PPAP_NVCC_HOST NAMES g++-15 g++-14 g++-13 g++-12)
if(PPAP_NVCC_HOST AND NOT DEFINED ENV{CUDAHOSTCXX} AND NOT CMAKE_CUDA_HOST_COMPILER)
  set(ENV{CUDAHOSTCXX} ${PPAP_NVCC_HOST})
endif()
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  find_package(CUDAToolkit 12)
  find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
endif()
if(NOT CUDAToolkit_FOUND OR NOT CUDNN_INCLUDE_DIR)
  message(STATUS "Building without CUDA, which needs nvcc 12 or later, a GCC that it accepts, "
    "and cuDNN 9's headers")
  return()
endif()

# Host code that the tests' emulation also links.
add_library(ppap_cuda_host OBJECT
  backend.cpp cublas.cpp cudnn.cpp gpu.cpp nccl.cpp runtime.cpp tuning.cpp)
target_link_libraries(ppap_cuda_host PUBLIC ppap::tensor)
target_include_directories(ppap_cuda_host SYSTEM PUBLIC
  ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_INCLUDE_DIR})
# cuDNN deprecates giving a handle to a plan, but versions before 9.8 have no other way.
set_source_files_properties(cudnn.cpp PROPERTIES COMPILE_OPTIONS -Wno-deprecated-declarations)

file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cu)
add_library(ppap_cuda_kernels OBJECT ${kernels})
target_include_directories(ppap_cuda_kernels PRIVATE ${PROJECT_SOURCE_DIR})
# One PTX serves all: it is assembled here for Ampere and Hopper, and by the driver for later cards.
set_target_properties(ppap_cuda_kernels PROPERTIES
  CUDA_ARCHITECTURES OFF CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY None)
target_compile_options(ppap_cuda_kernels PRIVATE --extended-lambda
  "SHELL:-arch=compute_80 -code=sm_80,sm_90,compute_80" -Xptxas=--warn-on-spills
  $<$<BOOL:${PPAP_WERROR}>:--Werror=all-warnings>)

ppap_library(cuda
  SOURCES libraries.cpp $<TARGET_OBJECTS:ppap_cuda_host> $<TARGET_OBJECTS:ppap_cuda_kernels>
  PUBLIC ppap::tensor PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
target_compile_definitions(ppap_cuda INTERFACE PPAP_WITH_CUDA)
# After LD_LIBRARY_PATH, NVIDIA's libraries are looked for beside the toolkit.
target_link_options(ppap_cuda INTERFACE LINKER:--enable-new-dtags,-rpath,${CUDAToolkit_LIBRARY_DIR})
