find_package(nlohmann_json REQUIRED)

# The tests in this folder are in Python, and call the stores through this program.
add_executable(objects_driver driver.cc)
target_link_libraries(objects_driver PRIVATE tensorstash_objects nlohmann_json::nlohmann_json)
target_compile_options(objects_driver PRIVATE -O0)

# What tests/remote cannot do from Python: join more elements than a writer could store in a test's time.
add_executable(join_test ../remote/join_test.cc)
target_link_libraries(join_test PRIVATE GTest::gmock_main tensorstash_remote)
add_test(NAME join COMMAND join_test --gtest_brief=1)
