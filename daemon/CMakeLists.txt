find_package(Boost 1.81 REQUIRED)
find_package(CLI11 REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(spdlog REQUIRED)

add_subdirectory(objects)

add_library(tensorstash_store STATIC
  store/admission.cc store/disk.cc store/fill.cc store/folder_lock.cc store/index_file.cc store/manifest_file.cc
  store/registry.cc store/segment_file.cc store/segment_writer.cc store/store.cc store/turns.cc store/version.cc)
target_link_libraries(tensorstash_store PUBLIC tensorstash_system spdlog::spdlog)

add_executable(tensorstashd
  main.cc server/frame_socket.cc server/ingest.cc server/listener.cc server/read_stream.cc server/requests.cc
  server/server.cc server/session.cc server/workers.cc)
target_link_libraries(tensorstashd PRIVATE tensorstash_store Boost::headers CLI11::CLI11 OpenSSL::Crypto)
install(TARGETS tensorstashd COMPONENT programs)
