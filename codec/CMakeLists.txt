add_library(tensorstash_codec STATIC bytes.cc compressor.cc error.cc)
target_include_directories(tensorstash_codec PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_link_libraries(tensorstash_codec PUBLIC fmt::fmt PkgConfig::tensorstash_codec_libraries)
add_subdirectory(filters)
