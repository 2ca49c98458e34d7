find_package(yaml-cpp REQUIRED)
ppap_library(common SOURCES json.cpp progress.cpp settings.cpp PUBLIC ppap::data PRIVATE yaml-cpp)
# Its time goes into compiling yaml-cpp's templates, and none into running them.
set_source_files_properties(settings.cpp PROPERTIES COMPILE_OPTIONS -O0)
