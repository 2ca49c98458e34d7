# cmake --install, find_package(ppap), and cpack's .deb and tarball.
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/ppap)
install(EXPORT ppap NAMESPACE ppap:: FILE ppapTargets.cmake DESTINATION ${package_folder})
get_target_property(has_mpi ppap_tensor PPAP_HAS_MPI)
configure_file(cmake/ppapConfig.cmake.in ppapConfig.cmake @ONLY)
write_basic_package_version_file(ppapConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/ppapConfig.cmake ${PROJECT_BINARY_DIR}/ppapConfigVersion.cmake
  DESTINATION ${package_folder})

install(DIRECTORY tensor autograd nn cuda data ppap DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/ppap
  FILES_MATCHING PATTERN *.h PATTERN cli EXCLUDE PATTERN recipes EXCLUDE)
install(FILES README.md LICENSE TYPE DOC)
install(DIRECTORY docs examples TYPE DOC)
if(PPAP_APP)
  install(TARGETS ppap)
endif()

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_CONTACT "The ppap authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Animal pose estimation from CLIP, on its own tensor library")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ffmpeg)
include(CPack)
