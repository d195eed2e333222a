add_library(tensorstash_backup STATIC backup.cc destination.cc snapshot.cc)
target_link_libraries(tensorstash_backup PUBLIC tensorstash_store)
