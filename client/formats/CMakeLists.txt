target_sources(tensorstash_client PRIVATE compression.cc format.cc input.cc output.cc paths.cc table.cc)
target_sources(tensorstash_client PRIVATE tf_dataset.cc tf_flattened.cc tf_messages.cc tfrecord.cc transfer.cc)
