# cuda_emulation takes the place of ppap::cuda: the same host objects and kernel sources, with
# stand-ins for what NVIDIA supplies.
file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/cuda/kernels/*.cu)
set(kernel_options -include ${CMAKE_CURRENT_SOURCE_DIR}/fibers.h -fno-strict-aliasing -O1)
if(NOT PPAP_SANITIZE)
  # An unaligned vector access is fatal on a GPU.
  list(APPEND kernel_options -fsanitize=alignment -fsanitize-undefined-trap-on-error)
endif()
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${kernel_options}")
set_source_files_properties(libraries.cpp PROPERTIES COMPILE_OPTIONS -O3)

add_library(cuda_emulation STATIC cublas.cpp cudnn.cpp device.cpp fibers.cpp libraries.cpp
  nccl.cpp ${kernels} $<TARGET_OBJECTS:ppap_cuda_host>)
target_link_libraries(cuda_emulation PUBLIC ppap::tensor PRIVATE ${CMAKE_DL_LIBS})
target_include_directories(cuda_emulation SYSTEM PRIVATE
  $<TARGET_PROPERTY:ppap_cuda_host,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_options(cuda_emulation PRIVATE -O1)
target_compile_definitions(cuda_emulation INTERFACE PPAP_EMULATED_GPU)
