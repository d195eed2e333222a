add_library(tensorstash_monitor STATIC
  client_list.cc http_server.cc metrics.cc monitor.cc overview.cc page.cc site.cc throughput.cc)
target_link_libraries(tensorstash_monitor PUBLIC tensorstash_store PRIVATE Boost::headers OpenSSL::Crypto)
# A request comes every few seconds, and optimising Beast takes longer than compiling the rest.
set_source_files_properties(http_server.cc PROPERTIES COMPILE_OPTIONS -O0)
