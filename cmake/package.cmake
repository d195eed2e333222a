# The installed package: find_package(tensorstash) gives tensorstash::client.
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tensorstash)

set_target_properties(tensorstash_client PROPERTIES EXPORT_NAME client)
target_compile_features(tensorstash_client PUBLIC cxx_std_20)
add_library(tensorstash::client ALIAS tensorstash_client)

install(TARGETS tensorstash_client tensorstash_codec tensorstash_system EXPORT tensorstash
  ARCHIVE COMPONENT sdk
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT tensorstash NAMESPACE tensorstash:: FILE targets.cmake DESTINATION ${package_folder} COMPONENT sdk)

configure_package_config_file(cmake/tensorstash-config.cmake.in tensorstash-config.cmake
  INSTALL_DESTINATION ${package_folder} NO_SET_AND_CHECK_MACRO)
write_basic_package_version_file(tensorstash-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES
  cmake/dependencies.cmake
  ${PROJECT_BINARY_DIR}/tensorstash-config.cmake
  ${PROJECT_BINARY_DIR}/tensorstash-config-version.cmake
  DESTINATION ${package_folder} COMPONENT sdk)

configure_file(cmake/install_headers.cmake.in install_headers.cmake @ONLY)
install(SCRIPT ${PROJECT_BINARY_DIR}/install_headers.cmake COMPONENT sdk)

if(TENSORSTASH_TESTS)
  add_test(NAME installed_package COMMAND ${PROJECT_SOURCE_DIR}/tests/package/run ${PROJECT_BINARY_DIR})
  # The example must be built as the library was, with any sanitizer.
  set_tests_properties(installed_package PROPERTIES ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER};CXXFLAGS=${CMAKE_CXX_FLAGS}")
endif()
