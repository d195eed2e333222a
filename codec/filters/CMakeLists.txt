target_sources(tensorstash_codec PRIVATE
  chain.cc chain_reader.cc chain_search.cc kernels.cc lane_search.cc map_search.cc perfect_hash.cc pipeline.cc plan.cc
  planner.cc review.cc sample_pool.cc table.cc)
# Kernels need their short loops unrolled, and are slowed where the compiler vectorises their scalar code.
set_source_files_properties(kernels.cc TARGET_DIRECTORY tensorstash_codec
  PROPERTIES COMPILE_OPTIONS "$<$<CONFIG:Release>:-O3;-fno-tree-vectorize>")
