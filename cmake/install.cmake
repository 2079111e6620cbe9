# The headers, the library, and the package that find_package(cnnkit) reads.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/cnnkit)
# A back end appends the packages that users of the static library must find too.
get_property(CNNKIT_DEPENDENCIES GLOBAL PROPERTY CNNKIT_DEPENDENCIES)
configure_package_config_file(cmake/cnnkitConfig.cmake.in cnnkitConfig.cmake
  INSTALL_DESTINATION ${package_folder})
write_basic_package_version_file(cnnkitConfigVersion.cmake COMPATIBILITY SameMajorVersion)

install(TARGETS cnnkit EXPORT cnnkitTargets ARCHIVE COMPONENT library
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY cpp/include/cnnkit TYPE INCLUDE COMPONENT library)
install(EXPORT cnnkitTargets NAMESPACE cnnkit:: DESTINATION ${package_folder} COMPONENT library)
install(FILES ${PROJECT_BINARY_DIR}/cnnkitConfig.cmake
  ${PROJECT_BINARY_DIR}/cnnkitConfigVersion.cmake DESTINATION ${package_folder} COMPONENT library)
