# A project of its own, built against an installed ppap:
#   cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build-examples
cmake_minimum_required(VERSION 4.4)
project(ppap_examples LANGUAGES CXX)
if(NOT TARGET ppap::nn)
  find_package(ppap REQUIRED)
endif()
enable_testing()

# Each example checks its own result, and exits with 0 only if that is right.
file(GLOB examples CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} *.cpp)
list(REMOVE_ITEM examples predict_pose.cpp)
foreach(source ${examples})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE ppap::table)
  add_test(NAME "examples: ${name}" COMMAND ${name})
endforeach()

add_executable(predict_pose predict_pose.cpp)
target_link_libraries(predict_pose PRIVATE ppap::pose)
