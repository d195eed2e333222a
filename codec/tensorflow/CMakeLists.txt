target_sources(tensorstash_codec PRIVATE
  compressed_element.cc example.cc record.cc saved_dataset.cc saved_model.cc
  tensor_proto_reader.cc tensor_proto_writer.cc types.cc)
