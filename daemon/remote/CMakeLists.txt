add_library(tensorstash_remote STATIC
  blocks.cc blocks_fetching.cc blocks_on_disk.cc copy.cc download.cc runs.cc
  clean.cc join.cc location.cc marker.cc parts.cc pieces.cc push_pull.cc remote.cc
  remotes.cc shared_fill.cc shared_fill_end.cc upload.cc watch.cc)
target_link_libraries(tensorstash_remote PUBLIC tensorstash_store tensorstash_objects)
