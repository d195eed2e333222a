add_library(tensorstash_client STATIC
  batch.cc batch_layout.cc channel.cc collate.cc connection.cc core_share.cc crew.cc dataset.cc element.cc
  embedded.cc frame_sender.cc interrupt.cc loader.cc memory.cc mixture.cc order.cc packing.cc padding.cc read_job.cc read_jobs.cc
  progress.cc source.cc stash.cc view.cc
  turn.cc writer.cc)
target_link_libraries(tensorstash_client PUBLIC tensorstash_system)
add_subdirectory(formats)
