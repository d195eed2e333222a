find_package(nlohmann_json REQUIRED)

# The tests in this folder are in Python, and call the stores through this program.
add_executable(objects_driver driver.cc)
target_link_libraries(objects_driver PRIVATE tensorstash_objects nlohmann_json::nlohmann_json)
target_compile_options(objects_driver PRIVATE -O0)
