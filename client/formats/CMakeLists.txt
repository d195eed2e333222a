target_sources(tensorstash_client PRIVATE compression.cc format.cc input.cc output.cc paths.cc table.cc)
