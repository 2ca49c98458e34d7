find_package(doctest REQUIRED)
include(${doctest_DIR}/doctest.cmake)

add_library(test_support STATIC support.cpp)
target_link_libraries(test_support PUBLIC doctest::doctest ppap::tensor)
target_compile_definitions(test_support
  PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS DOCTEST_CONFIG_USE_STD_HEADERS)

# Tests spend their time in the libraries, so their own code is built without optimisation.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-O0>)

if(TARGET ppap::cuda)
  add_subdirectory(cuda/emulation)
endif()

# ppap_test(NAME SOURCES file... LIBRARIES lib... [LABEL label] [EMULATED]) builds test_NAME and
# gives each of its cases to ctest. A case that calls SKIP is reported as skipped. For EMULATED, see
# cuda/emulated.h.
function(ppap_test name)
  cmake_parse_arguments(arg "EMULATED" "LABEL" "SOURCES;LIBRARIES" ${ARGN})
  if(NOT arg_LABEL)
    set(arg_LABEL ${name})
  endif()
  add_executable(test_${name} ${arg_SOURCES})
  target_link_libraries(test_${name} PRIVATE test_support ${arg_LIBRARIES})
  set(discover test_${name} TEST_PREFIX "${name}: " ADD_LABELS 0
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} PROPERTIES SKIP_RETURN_CODE 77 LABELS)
  if(arg_EMULATED AND TARGET cuda_emulation)
    target_link_libraries(test_${name} PRIVATE cuda_emulation)
    doctest_discover_tests(${discover} cuda-emulated TEST_SPEC "*emulated GPU*")
    set(rest TEST_SPEC "*" "--test-case-exclude=*emulated GPU*")
  endif()
  doctest_discover_tests(${discover} ${arg_LABEL} ${rest})
endfunction()

# How tests start several ranks: on this machine alone, whatever its cores and whoever the user.
get_target_property(has_mpi ppap_tensor PPAP_HAS_MPI)
if(has_mpi AND MPIEXEC_EXECUTABLE)
  set(mpirun ${MPIEXEC_EXECUTABLE} --allow-run-as-root --oversubscribe --bind-to none
      --mca btl self,vader --mca pml ob1 --mca oob_tcp_if_include lo)
endif()

# ppap_ranks_test(NAME COUNT TARGET [ARG...]) runs a test program as COUNT ranks.
function(ppap_ranks_test name count target)
  if(mpirun)
    add_test(NAME ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
      COMMAND ${mpirun} -n ${count} $<TARGET_FILE:${target}> ${ARGN})
  else()
    add_test(NAME ${name} COMMAND sh -c "echo skipped: built without MPI; exit 77")
  endif()
  # Open MPI does not free what it allocates at start-up.
  set_tests_properties(${name} PROPERTIES LABELS ranks SKIP_RETURN_CODE 77 TIMEOUT 300
    ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
