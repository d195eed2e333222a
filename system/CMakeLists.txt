add_library(tensorstash_system STATIC address.cc fd.cc mapped_version.cc mapping.cc process.cc shared_pipe.cc)
target_link_libraries(tensorstash_system PUBLIC tensorstash_codec Threads::Threads)
