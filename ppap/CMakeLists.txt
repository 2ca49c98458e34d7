# A library for each subfolder; cli/ also makes the program.
foreach(folder common clip prompt pose report cli)
  add_subdirectory(${folder})
endforeach()
