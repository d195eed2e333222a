# The Debian package: the component `programs`, and `service`, which a plain `cmake --install` leaves out.
set(service COMPONENT service EXCLUDE_FROM_ALL)
set(units ${PROJECT_SOURCE_DIR}/systemd)

install(DIRECTORY ${units}/user DESTINATION lib/systemd ${service})
install(FILES
  ${units}/tensorstashd.service ${units}/tensorstashd.socket ${units}/tensorstashd-tls.socket
  ${units}/tensorstash-scrub.service ${units}/tensorstash-scrub.timer
  DESTINATION /lib/systemd/system ${service})
install(FILES ${units}/tensorstash.sysusers DESTINATION lib/sysusers.d RENAME tensorstash.conf ${service})
install(FILES ${PROJECT_SOURCE_DIR}/config/tensorstash.toml DESTINATION /etc/tensorstash ${service})
install(FILES ${PROJECT_SOURCE_DIR}/config/alerts.yml DESTINATION share/tensorstash ${service})
install(FILES debian/copyright TYPE DOC ${service})
install(FILES ${PROJECT_SOURCE_DIR}/CHANGELOG.md TYPE DOC RENAME changelog ${service})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs/ TYPE DOC ${service})

set(CPACK_GENERATOR DEB)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_COMPONENTS_ALL programs service)
set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_SOURCE_DIR}/compress_documents.cmake)
set(CPACK_PACKAGE_CONTACT "The tensorstash authors <tensorstash@localhost>" CACHE STRING "The package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "daemon that stores tensor datasets losslessly compressed")
set(CPACK_PACKAGE_DESCRIPTION [[
tensorstashd takes streams of tensors from training jobs, compresses them
losslessly, and serves them back verified, to several users and hosts.

This package has the daemon, its systemd units and the tensorstash command.
The Python package comes from a separate wheel.]])
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION database)
set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "systemd | systemd-sysusers")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst prerm postrm)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/debian/)
include(CPack)
