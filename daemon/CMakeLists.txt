find_package(Boost 1.81 REQUIRED)
find_package(CLI11 REQUIRED)
find_package(spdlog REQUIRED)
pkg_check_modules(systemd REQUIRED IMPORTED_TARGET libsystemd)

add_subdirectory(objects)
add_subdirectory(store)
add_subdirectory(remote)
add_subdirectory(monitor)
add_subdirectory(requests)
add_subdirectory(config)
add_subdirectory(backup)

file(GLOB server_sources CONFIGURE_DEPENDS server/*.cc)
add_executable(tensorstashd main.cc ${server_sources})
target_link_libraries(tensorstashd
  PRIVATE tensorstash_backup tensorstash_config tensorstash_requests
  Boost::headers CLI11::CLI11 OpenSSL::SSL PkgConfig::systemd)
install(TARGETS tensorstashd COMPONENT programs)
