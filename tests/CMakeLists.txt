find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

# One program for each folder, from its *_test.cc files and whatever supports them.
function(add_test_program folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  add_executable(${folder}_test ${sources})
  target_link_libraries(${folder}_test PRIVATE GTest::gmock_main rapidcheck ${ARGN})
  # Tests spend their time in the code under test, and compile much sooner like this.
  target_compile_options(${folder}_test PRIVATE -O1)
  add_test(NAME ${folder} COMMAND ${folder}_test --gtest_brief=1)
endfunction()

add_test_program(codec tensorstash_codec)
