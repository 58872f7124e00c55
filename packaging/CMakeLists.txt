# What `cmake --install` installs, and the Debian package that `cpack` makes of it.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# One shared library, so that applications need none of our dependencies but Abseil to build.
file(CONFIGURE OUTPUT empty.cc CONTENT "")
add_library(hotrow_shared SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.cc)
set(parts hotrow_model hotrow_train hotrow_transfer hotrow_client hotrow_common)
set(whole_archives ${parts})
list(TRANSFORM whole_archives REPLACE ".+" "$<TARGET_FILE:\\0>")
target_link_options(hotrow_shared PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--no-undefined
  "SHELL:-Wl,--whole-archive $<JOIN:${whole_archives}, > -Wl,--no-whole-archive")
target_link_libraries(hotrow_shared PUBLIC absl::status absl::statusor PRIVATE hotrow)
target_compile_features(hotrow_shared PUBLIC cxx_std_20)
# Structs grow from release to release, so each has a library of its own name.
set_target_properties(hotrow_shared PROPERTIES
  OUTPUT_NAME hotrow EXPORT_NAME hotrow VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

install(TARGETS hotrow_cli)
install(TARGETS hotrow_shared EXPORT hotrow INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ../client/include/hotrow ../common/include/hotrow TYPE INCLUDE)

set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/hotrow)
install(EXPORT hotrow NAMESPACE hotrow:: FILE hotrow-targets.cmake DESTINATION ${config_dir})
write_basic_package_version_file(hotrow-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES hotrow-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/hotrow-config-version.cmake
        DESTINATION ${config_dir})

install(FILES alerts.yml DESTINATION ${CMAKE_INSTALL_DATADIR}/hotrow)
install(FILES ../README.md ../LICENSE TYPE DOC)
install(DIRECTORY ../docs TYPE DOC)

# These name absolute paths, and go only into the package.
install(FILES hotrow.service DESTINATION /lib/systemd/system COMPONENT service EXCLUDE_FROM_ALL)
install(FILES hotrow.toml DESTINATION /etc/hotrow COMPONENT service EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The hotrow project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "parameter server for embedding tables")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "The server and its command, with the C++ library and its headers.")
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} hotrow ALL /
                                 ${PROJECT_BINARY_DIR} hotrow service /)
set(CPACK_MONOLITHIC_INSTALL ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION database)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS passwd)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS libabsl-dev)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst postrm prerm)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/debian/)
include(CPack)
