cmake_minimum_required(VERSION 3.22)
project(ppap VERSION 0.1.0 LANGUAGES CXX)

option(PPAP_APP "Build data/, the models and the ppap program" ${PROJECT_IS_TOP_LEVEL})
option(PPAP_TESTS "Build the tests and benchmarks" ${PPAP_APP})
option(PPAP_CUDA "Build the CUDA back end if the toolkit is found" ON)
option(PPAP_MPI "Build for several ranks if MPI is found" ON)
option(PPAP_WERROR "Treat warnings as errors" OFF)
set(PPAP_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(cmake/settings.cmake)

add_subdirectory(tensor)
foreach(folder autograd nn cuda data ppap tests bench)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()
