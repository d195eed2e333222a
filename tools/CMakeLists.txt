find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(tensorstash_command
  command/arguments.cc
  command/json_report.cc
  command/main.cc
  command/recovery.cc
  command/swap_bytes.cc
  command/terminal.cc
  command/text_element.cc
  command/text_report.cc
  command/transfer.cc
  command/values.cc)
set_target_properties(tensorstash_command PROPERTIES OUTPUT_NAME tensorstash)
target_link_libraries(tensorstash_command PRIVATE tensorstash_client fmt::fmt CLI11::CLI11 nlohmann_json::nlohmann_json)
# Parsing happens once, and optimising CLI11 takes longer than compiling the rest of the command.
set_source_files_properties(command/arguments.cc PROPERTIES COMPILE_OPTIONS -O0)
install(TARGETS tensorstash_command COMPONENT programs)

if(TENSORSTASH_BENCHMARK)
  add_executable(tensorstash_benchmark benchmark/native.cc)
  target_link_libraries(tensorstash_benchmark PRIVATE tensorstash_client)
endif()
