target_sources(tensorstash_client PRIVATE compression.cc file_series.cc format.cc input.cc output.cc paths.cc)
target_sources(tensorstash_client PRIVATE braces.cc read_ahead.cc recording.cc table.cc)
target_sources(tensorstash_client PRIVATE tf_dataset.cc tf_flattened.cc tf_messages.cc tfrecord.cc transfer.cc)

# NumPy, safetensors and WebDataset.
find_package(nlohmann_json REQUIRED)
target_sources(tensorstash_client PRIVATE
  archive.cc array_export.cc array_import.cc array_stream.cc fortran_rows.cc npy_header.cc numpy.cc safetensors.cc
  safetensors_header.cc scratch_file.cc transpose.cc webdataset.cc zip_directory.cc)
target_link_libraries(tensorstash_client
  PRIVATE PkgConfig::tensorstash_archive_library $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
