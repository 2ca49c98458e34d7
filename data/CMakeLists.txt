find_package(JPEG REQUIRED)
find_package(ZLIB REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(data_plumbing REQUIRED IMPORTED_TARGET stb libexif libutf8proc)
find_library(CSV_LIBRARY csv REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
ppap_library(data SOURCES ${sources} PUBLIC ppap::tensor
  PRIVATE JPEG::JPEG ZLIB::ZLIB nlohmann_json::nlohmann_json yaml-cpp PkgConfig::data_plumbing
          ${CSV_LIBRARY})
