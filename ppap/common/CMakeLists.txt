find_package(yaml-cpp REQUIRED)
ppap_library(common
  SOURCES checkpoint.cpp file_format.cpp json.cpp progress.cpp run_folder.cpp settings.cpp
  PUBLIC ppap::data ppap::nn PRIVATE yaml-cpp)
# Its time goes into compiling yaml-cpp's templates, and none into running them.
set_source_files_properties(settings.cpp PROPERTIES COMPILE_OPTIONS -O0)
