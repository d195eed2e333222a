find_package(Boost 1.81 REQUIRED)
find_package(CLI11 REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(spdlog REQUIRED)

add_subdirectory(objects)
add_subdirectory(store)
add_subdirectory(remote)
add_subdirectory(monitor)
add_subdirectory(requests)

add_executable(tensorstashd
  main.cc server/frame_socket.cc server/ingest.cc server/listener.cc server/server.cc server/session.cc)
target_link_libraries(tensorstashd PRIVATE tensorstash_requests Boost::headers CLI11::CLI11)
install(TARGETS tensorstashd COMPONENT programs)
