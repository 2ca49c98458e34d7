if(NOT TARGET ppap::cuda)
  return()
endif()

# Cases for any GPU. They are linked once with the real back end, and once with the emulation.
add_library(gpu_cases OBJECT kernels_test.cpp runtime_test.cpp)
target_link_libraries(gpu_cases PUBLIC test_support ppap::table)

ppap_test(gpu SOURCES libraries_test.cpp LIBRARIES gpu_cases ppap::cuda LABEL cuda)
ppap_test(emulated SOURCES emulation_test.cpp LIBRARIES gpu_cases cuda_emulation
  LABEL cuda-emulated)
