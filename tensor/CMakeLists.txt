find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)

ppap_library(tensor
  SOURCES allocator.cpp capture.cpp device.cpp file.cpp print.cpp ranks.cpp safetensors.cpp
          shape.cpp tensor.cpp threads.cpp view.cpp cpu/convert.cpp cpu/runtime.cpp
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
if(PPAP_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI COMPONENTS CXX)
endif()
if(PPAP_MPI AND MPI_FOUND)
  target_link_libraries(ppap_tensor PRIVATE MPI::MPI_CXX)
  set_source_files_properties(ranks.cpp PROPERTIES COMPILE_DEFINITIONS PPAP_MPI)
  set_target_properties(ppap_tensor PROPERTIES PPAP_HAS_MPI ON)
endif()
if(PPAP_SANITIZE MATCHES address)
  target_compile_definitions(ppap_tensor PRIVATE PPAP_UNCACHED_MEMORY)
endif()

# Compiles the kernels into namespace ppap::cpu::NAME with the given flags.
function(kernel_build name)
  add_library(kernels_${name} OBJECT
    cpu/attention.cpp cpu/conv.cpp cpu/elementwise.cpp cpu/gemm.cpp cpu/int8.cpp cpu/matmul.cpp
    cpu/norm.cpp cpu/reduce.cpp)
  target_compile_features(kernels_${name} PRIVATE cxx_std_23)
  target_include_directories(kernels_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_definitions(kernels_${name} PRIVATE PPAP_BUILD=${name})
  target_compile_options(kernels_${name} PRIVATE -ffp-contract=fast -fno-math-errno ${ARGN})
  if(NOT PPAP_SANITIZE)
    target_compile_options(kernels_${name} PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O3>)
  endif()
  target_sources(ppap_tensor PRIVATE $<TARGET_OBJECTS:kernels_${name}>)
endfunction()

kernel_build(f64 -DPPAP_F64)
kernel_build(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx512 -mfma -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  kernel_build(avx2 -mavx2 -mfma)
  kernel_build(avx512 ${avx512})
  kernel_build(avx512bf16 ${avx512} -mavx512bf16)
endif()
