include_guard(GLOBAL)

# generate_sharded_instantiations(INSTANCES_NAME n TEMPLATE_FILE f NUM_SHARDS k OUTPUT_DIR d SRC_LIST variable)
# Its own variables all have a prefix, because the templates see the caller's.
function(generate_sharded_instantiations)
  set(_wavekiln_keys INSTANCES_NAME TEMPLATE_FILE NUM_SHARDS OUTPUT_DIR SRC_LIST)
  cmake_parse_arguments(GEN_SHARDED "" "${_wavekiln_keys}" "" ${ARGN})
  foreach(_wavekiln_key IN LISTS _wavekiln_keys)
    if(NOT GEN_SHARDED_${_wavekiln_key})
      message(FATAL_ERROR "${_wavekiln_key} is required for generate_sharded_instantiations")
    endif()
  endforeach()
  get_filename_component(_wavekiln_family "${GEN_SHARDED_TEMPLATE_FILE}" ABSOLUTE)
  set(_wavekiln_shard "${PROJECT_SOURCE_DIR}/cmake/instantiate_shard.in")
  set(_wavekiln_caller "${PROJECT_SOURCE_DIR}/cmake/call_shard.in")

  # Each value goes in a quoted argument of its own, so that semicolons and brackets in it stay as they are.
  set(_wavekiln_defines)
  foreach(_wavekiln_file "${_wavekiln_family}" "${_wavekiln_shard}" "${_wavekiln_caller}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${_wavekiln_file}")
    file(READ "${_wavekiln_file}" _wavekiln_text)
    string(REGEX MATCHALL "@[A-Za-z0-9_/.+-]+@|cmakedefine(01)?[ \t]+[A-Za-z0-9_]+" _wavekiln_names "${_wavekiln_text}")
    list(TRANSFORM _wavekiln_names REPLACE "@|cmakedefine(01)?[ \t]+" "")
    foreach(_wavekiln_name IN LISTS _wavekiln_names)
      string(APPEND _wavekiln_defines " \"-D${_wavekiln_name}=\${${_wavekiln_name}}\"")
    endforeach()
  endforeach()
  string(CONCAT _wavekiln_code [[execute_process(WORKING_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}"
    OUTPUT_VARIABLE _wavekiln_sources OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY
    COMMAND "${wavekiln_EXECUTABLE}" shard --name "${GEN_SHARDED_INSTANCES_NAME}" --shards "${GEN_SHARDED_NUM_SHARDS}"
    --out "${GEN_SHARDED_OUTPUT_DIR}" --template "${_wavekiln_family}" --shard-template "${_wavekiln_shard}"
    --caller-template "${_wavekiln_caller}"]] "${_wavekiln_defines})")
  cmake_language(EVAL CODE "${_wavekiln_code}")

  string(REPLACE "\n" ";" _wavekiln_sources "${_wavekiln_sources}")
  set(${GEN_SHARDED_SRC_LIST} ${${GEN_SHARDED_SRC_LIST}} ${_wavekiln_sources} PARENT_SCOPE)
endfunction()
