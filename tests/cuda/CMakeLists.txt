if(NOT TARGET ppap::cuda)
  return()
endif()

# Cases for any GPU. They are linked once with the real back end, and once with the emulation.
add_library(gpu_cases OBJECT kernels_test.cpp runtime_test.cpp training_test.cpp)
target_link_libraries(gpu_cases PUBLIC test_support ppap::pose ppap::table)

ppap_test(gpu SOURCES libraries_test.cpp LIBRARIES gpu_cases ppap::cuda LABEL cuda)
ppap_test(emulated SOURCES emulation_test.cpp traffic_test.cpp
  LIBRARIES gpu_cases cuda_emulation LABEL cuda-emulated)

add_executable(test_emulated_ranks ranks_test.cpp)
target_link_libraries(test_emulated_ranks PRIVATE test_support ppap::nn cuda_emulation)
ppap_ranks_test("emulated: NCCL on 2 ranks" 2 test_emulated_ranks)
set_tests_properties("emulated: NCCL on 2 ranks" PROPERTIES LABELS cuda-emulated)

# The whole program on the emulated GPU.
add_executable(ppap_emulated $<TARGET_OBJECTS:ppap>)
get_target_property(libraries ppap LINK_LIBRARIES)
list(TRANSFORM libraries REPLACE ppap::cuda cuda_emulation)
target_link_libraries(ppap_emulated PRIVATE ${libraries})
ppap_test(emulated_program SOURCES program_test.cpp ../cli/program.cpp
  LIBRARIES ppap::data ppap::common LABEL cuda-emulated)
target_compile_definitions(test_emulated_program PRIVATE
  PPAP_PROGRAM="$<TARGET_FILE:ppap_emulated>" PPAP_MPIRUN="")
add_dependencies(test_emulated_program ppap_emulated)
