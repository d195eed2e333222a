find_package(GTest REQUIRED)

# One program for each folder, from its *_test.cc files and whatever supports them.
function(add_test_program folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  add_executable(${folder}_test ${sources})
  target_link_libraries(${folder}_test PRIVATE GTest::gmock_main ${ARGN})
  # Tests spend their time in the code under test, and compile much sooner like this.
  target_compile_options(${folder}_test PRIVATE -O1)
  add_test(NAME ${folder} COMMAND ${folder}_test --gtest_brief=1)
endfunction()

add_test_program(codec tensorstash_codec)
add_test_program(client tensorstash_client)
target_compile_definitions(client_test PRIVATE TENSORSTASHD="$<TARGET_FILE:tensorstashd>")
add_dependencies(client_test tensorstashd)

add_library(store_support OBJECT store/support/elements.cc store/support/planned_samples.cc store/support/rig.cc)
target_link_libraries(store_support PUBLIC tensorstash_store)
target_compile_options(store_support PRIVATE -O1)
target_compile_definitions(store_support INTERFACE TENSORSTASH_TESTS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
add_test_program(store store_support)

add_subdirectory(objects)

# The files that enforce checksums, built without them. As objects, they take the place of the library's.
add_library(unchecked_codec OBJECT ../codec/entry.cc ../codec/segment_format.cc)
target_link_libraries(unchecked_codec PUBLIC tensorstash_codec)
target_compile_definitions(unchecked_codec PRIVATE FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
add_library(fuzz_targets OBJECT
  fuzz/targets/checks.cc fuzz/targets/filters.cc fuzz/targets/frames.cc fuzz/targets/manifests.cc
  fuzz/targets/files.cc fuzz/targets/records.cc fuzz/targets/tensorflow.cc)
target_link_libraries(fuzz_targets PUBLIC store_support tensorstash_client)
target_compile_options(fuzz_targets PRIVATE -O1)
add_test_program(fuzz fuzz_targets store_support unchecked_codec)

add_library(fuzz_main OBJECT fuzz/targets/main.cc)
target_link_libraries(fuzz_main PUBLIC store_support)
if(TENSORSTASH_FUZZ)
  foreach(target checks filters frames manifests records tensors tfrecords arrays shards)
    add_executable(fuzz_${target})
    target_link_libraries(fuzz_${target} PRIVATE fuzz_main fuzz_targets store_support unchecked_codec)
    target_link_options(fuzz_${target} PRIVATE -fsanitize=fuzzer)
  endforeach()
endif()
