find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(tensorstash_command
  command/arguments.cc
  command/completion.cc
  command/json.cc
  command/json_report.cc
  command/main.cc
  command/recovery.cc
  command/swap_bytes.cc
  command/terminal.cc
  command/text_element.cc
  command/text_report.cc
  command/text_status.cc
  command/transfer.cc
  command/values.cc)
set_target_properties(tensorstash_command PROPERTIES OUTPUT_NAME tensorstash)
target_link_libraries(tensorstash_command PRIVATE tensorstash_client fmt::fmt CLI11::CLI11 nlohmann_json::nlohmann_json)
# Parsing happens once, and optimising CLI11 takes longer than compiling the rest of the command.
set_source_files_properties(command/arguments.cc PROPERTIES COMPILE_OPTIONS -O0)
install(TARGETS tensorstash_command COMPONENT programs)

function(install_with_programs source destination)
  install(FILES ${PROJECT_SOURCE_DIR}/${source} DESTINATION ${destination} COMPONENT programs ${ARGN})
endfunction()
install_with_programs(man/tensorstash.1 ${CMAKE_INSTALL_MANDIR}/man1)
install_with_programs(man/tensorstash.toml.5 ${CMAKE_INSTALL_MANDIR}/man5)
install_with_programs(man/tensorstashd.8 ${CMAKE_INSTALL_MANDIR}/man8)
install_with_programs(completions/tensorstash.bash ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME tensorstash)
install_with_programs(completions/tensorstash.zsh ${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions RENAME _tensorstash)
install_with_programs(completions/tensorstash.fish ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)

if(TENSORSTASH_BENCHMARK)
  add_executable(tensorstash_benchmark benchmark/native.cc)
  target_link_libraries(tensorstash_benchmark PRIVATE tensorstash_client)
endif()
