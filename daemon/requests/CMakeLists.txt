add_library(tensorstash_requests STATIC describe.cc read_stream.cc reading.cc remote_requests.cc requests.cc writing.cc)
target_link_libraries(tensorstash_requests PUBLIC tensorstash_monitor tensorstash_remote)
