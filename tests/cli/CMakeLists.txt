add_library(test_program STATIC program.cpp)
target_link_libraries(test_program PUBLIC test_support ppap::common)
list(JOIN mpirun " " launcher)
target_compile_definitions(test_program
  PRIVATE PPAP_PROGRAM="$<TARGET_FILE:ppap>" "PPAP_MPIRUN=\"${launcher}\"")
add_dependencies(test_program ppap)

ppap_test(cli SOURCES doctor_test.cpp frame_test.cpp gradcheck_test.cpp LIBRARIES ppap::cli test_program)
