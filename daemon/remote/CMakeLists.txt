add_library(tensorstash_remote STATIC
  blocks.cc clean.cc copy.cc download.cc join.cc location.cc marker.cc parts.cc pieces.cc push_pull.cc remote.cc
  remotes.cc shared_fill.cc upload.cc watch.cc)
target_link_libraries(tensorstash_remote PUBLIC tensorstash_store tensorstash_objects)
