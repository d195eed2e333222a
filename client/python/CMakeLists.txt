find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
nanobind_add_module(tensorstash_python NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS NB_DOMAIN tensorstash ${sources})
set_target_properties(tensorstash_python PROPERTIES OUTPUT_NAME _core)
target_link_libraries(tensorstash_python PRIVATE tensorstash_client Python::NumPy)

# The package has its own copy of the daemon, which it finds wherever and however it was installed.
if(SKBUILD)
  install(TARGETS tensorstash_python tensorstashd DESTINATION tensorstash COMPONENT python)
  install(TARGETS tensorstashd tensorstash_command DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
  return()
endif()

# Without pip, PYTHONPATH=BUILD/python imports the package, and edits to its sources take effect at once.
set(package ${PROJECT_BINARY_DIR}/python/tensorstash)
set_target_properties(tensorstash_python PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
add_dependencies(tensorstash_python tensorstashd)
file(GLOB sources CONFIGURE_DEPENDS tensorstash/*.py tensorstash/*.pyi tensorstash/py.typed)
file(MAKE_DIRECTORY ${package})
foreach(source IN LISTS sources ITEMS ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/tensorstashd)
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()
