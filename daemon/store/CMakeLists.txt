add_library(tensorstash_store STATIC
  ../access/caller.cc ../access/host.cc ../access/users.cc
  admission.cc disk.cc eviction.cc fill.cc folder_lock.cc index_file.cc lease.cc manifest_file.cc registry.cc
  segment_file.cc segment_writer.cc sharing.cc small_file.cc space.cc store.cc tokens.cc turns.cc version.cc
  version_index.cc)
target_link_libraries(tensorstash_store PUBLIC tensorstash_system spdlog::spdlog PRIVATE OpenSSL::Crypto)
