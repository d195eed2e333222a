add_library(tensorstash_client STATIC
  batch.cc batch_layout.cc channel.cc connection.cc core_share.cc crew.cc dataset.cc element.cc embedded.cc
  frame_sender.cc interrupt.cc loader.cc memory.cc order.cc read_job.cc source.cc stash.cc writer.cc)
target_link_libraries(tensorstash_client PUBLIC tensorstash_system)
