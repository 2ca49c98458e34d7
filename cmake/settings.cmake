# Compiler settings, and the helpers that every folder's CMakeLists.txt calls.

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "ppap needs GCC 16 or later, and ${CMAKE_CXX_COMPILER} is GCC "
    "${CMAKE_CXX_COMPILER_VERSION}. Delete ${CMAKE_BINARY_DIR}, and name a newer one in CXX.")
endif()

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  # The kernels ask for -O3 themselves; elsewhere it only costs build time.
  set(CMAKE_CXX_FLAGS_RELEASE "-O2")
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  enable_testing()
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)  # there are none, and the scan reads every file twice
include(GNUInstallDirs)

set(cxx_options -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare)
if(PPAP_WERROR)
  list(APPEND cxx_options -Werror)
endif()
if(PPAP_SANITIZE)
  list(APPEND cxx_options -fsanitize=${PPAP_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${PPAP_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${cxx_options}>")

# ppap_library(NAME SOURCES file... [PUBLIC lib...] [PRIVATE lib...]) makes ppap::NAME.
function(ppap_library name)
  cmake_parse_arguments(arg "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(ppap_${name} STATIC ${arg_SOURCES})
  add_library(ppap::${name} ALIAS ppap_${name})
  target_compile_features(ppap_${name} PUBLIC cxx_std_23)
  target_include_directories(ppap_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/ppap>)
  target_link_libraries(ppap_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  if(PROJECT_IS_TOP_LEVEL AND NOT name STREQUAL cli)
    set_target_properties(ppap_${name} PROPERTIES EXPORT_NAME ${name})
    install(TARGETS ppap_${name} EXPORT ppap)
  endif()
endfunction()
