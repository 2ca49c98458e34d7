find_package(nlohmann_json REQUIRED)
find_package(yaml-cpp REQUIRED)
ppap_library(common SOURCES json.cpp progress.cpp settings.cpp
  PUBLIC ppap::tensor PRIVATE nlohmann_json::nlohmann_json yaml-cpp)
# Their time goes into compiling other people's templates, and none into running them.
set_source_files_properties(json.cpp settings.cpp PROPERTIES COMPILE_OPTIONS -O0)
