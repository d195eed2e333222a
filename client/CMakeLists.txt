file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(tensorstash_client STATIC ${sources})
target_link_libraries(tensorstash_client PUBLIC tensorstash_system)
add_subdirectory(formats)
