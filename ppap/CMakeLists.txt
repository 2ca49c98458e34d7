# A library for each subfolder; cli/ also makes the program.
add_subdirectory(common)
foreach(folder clip prompt pose)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()
add_subdirectory(report)
add_subdirectory(cli)
