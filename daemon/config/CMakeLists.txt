find_package(tomlplusplus 3.3 REQUIRED)

add_library(tensorstash_config STATIC settings.cc settings_file.cc)
target_link_libraries(tensorstash_config PUBLIC tensorstash_remote PRIVATE tomlplusplus::tomlplusplus)
