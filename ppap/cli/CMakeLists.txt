find_package(CLI11 REQUIRED)

set(frame command.cpp compute.cpp)
ppap_library(cli SOURCES ${frame} PUBLIC ppap::common PRIVATE CLI11::CLI11)
set_source_files_properties(command.cpp PROPERTIES
  COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS PPAP_VERSION="${PROJECT_VERSION}")

# Every other file here is part of the program. Commands register themselves.
file(GLOB commands CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(REMOVE_ITEM commands ${frame})
add_executable(ppap ${commands})
# The linker keeps the first copy of each inline function, so libraries that have files built with
# -O0 come last. Otherwise their slow std::string and std::vector would serve the whole program.
foreach(library report pose prompt clip data nn autograd cuda tensor)
  target_link_libraries(ppap PRIVATE $<TARGET_NAME_IF_EXISTS:ppap::${library}>)
endforeach()
target_link_libraries(ppap PRIVATE ppap::cli ppap::table)
