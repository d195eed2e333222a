file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(tensorstash_system STATIC ${sources})
target_link_libraries(tensorstash_system PUBLIC tensorstash_codec Threads::Threads PRIVATE OpenSSL::SSL)
