ppap_library(clip
  SOURCES checkpoint.cpp clip.cpp config.cpp hub.cpp image_tower.cpp names.cpp pickle.cpp pictures.cpp
    resnet.cpp text_tower.cpp transfer.cpp vit.cpp
  PUBLIC ppap::nn ppap::data ppap::common)

# Without one of these, its feature says what is missing.
find_package(PkgConfig)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(zip IMPORTED_TARGET libzip)
  pkg_check_modules(download IMPORTED_TARGET libcurl libcrypto)
endif()
if(zip_FOUND)
  target_link_libraries(ppap_clip PRIVATE PkgConfig::zip)
  target_compile_definitions(ppap_clip PUBLIC PPAP_ZIP)
endif()
if(download_FOUND)
  target_link_libraries(ppap_clip PRIVATE PkgConfig::download)
  target_compile_definitions(ppap_clip PUBLIC PPAP_DOWNLOAD)
endif()
