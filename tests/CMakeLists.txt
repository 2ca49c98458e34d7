find_package(doctest REQUIRED)
include(${doctest_DIR}/doctest.cmake)

add_library(test_support STATIC support.cpp)
target_link_libraries(test_support PUBLIC doctest::doctest ppap::tensor)
target_compile_definitions(test_support
  PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS DOCTEST_CONFIG_USE_STD_HEADERS)

# Tests spend their time in the libraries, so their own code is built without optimisation.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-O0>)

# ppap_test(NAME SOURCES file... LIBRARIES lib... [LABEL label]) builds test_NAME and gives each of
# its cases to ctest. A case that calls SKIP is reported as skipped.
function(ppap_test name)
  cmake_parse_arguments(arg "" "LABEL" "SOURCES;LIBRARIES" ${ARGN})
  if(NOT arg_LABEL)
    set(arg_LABEL ${name})
  endif()
  add_executable(test_${name} ${arg_SOURCES})
  target_link_libraries(test_${name} PRIVATE test_support ${arg_LIBRARIES})
  doctest_discover_tests(test_${name} TEST_PREFIX "${name}: " ADD_LABELS 0
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} PROPERTIES LABELS ${arg_LABEL} SKIP_RETURN_CODE 77)
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
