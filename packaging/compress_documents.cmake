# Debian keeps man pages and the changelog compressed. CPack runs this on the staged files.
file(GLOB_RECURSE documents "${CPACK_TEMPORARY_DIRECTORY}/*.[1-8]" "${CPACK_TEMPORARY_DIRECTORY}/changelog")
execute_process(COMMAND gzip --best --no-name ${documents} COMMAND_ERROR_IS_FATAL ANY)
