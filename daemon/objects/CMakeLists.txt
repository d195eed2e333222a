find_package(CURL 7.87 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(pugixml REQUIRED)

add_library(tensorstash_objects STATIC
  aws_profile.cc credential_process.cc credentials.cc errand.cc folder_store.cc http.cc keys.cc object_file.cc
  object_store.cc patience.cc s3_client.cc s3_request.cc s3_store.cc shared_folder.cc staging.cc)
target_link_libraries(tensorstash_objects PUBLIC tensorstash_system
  PRIVATE CURL::libcurl nlohmann_json::nlohmann_json OpenSSL::Crypto pugixml::pugixml spdlog::spdlog)
