add_library(tensorstash_codec STATIC
  byte_order.cc checker.cc checks.cc frame_runs.cc sparse_scans.cc
  bytes.cc catalog.cc checksum.cc chunk.cc chunking.cc compressor.cc definitions.cc encoder.cc entry.cc error.cc
  frame.cc record_set.cc schema.cc segment_format.cc stream.cc summary.cc tensor.cc text.cc window.cc)
protobuf_generate(TARGET tensorstash_codec PROTOS manifest.proto protocol.proto status.proto)
target_include_directories(tensorstash_codec PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
# As a system folder, so that warnings and linters pass over generated code.
target_include_directories(tensorstash_codec SYSTEM PUBLIC $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}>)
target_link_libraries(tensorstash_codec PUBLIC fmt::fmt protobuf::libprotobuf-lite PkgConfig::tensorstash_codec_libraries)
add_subdirectory(filters)
add_subdirectory(tensorflow)
