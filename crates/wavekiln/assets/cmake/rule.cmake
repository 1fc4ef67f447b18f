# One wavekiln command as a rule. Its stamp's depfile holds all that it read and wrote.
function(_wavekiln_rule stamp)
  cmake_parse_arguments(PARSE_ARGV 1 rule "" "COMMENT" "ARGS;FLAGS;DEPENDS;BYPRODUCTS;CLEAN")
  set(lead)
  set(depfile DEPFILE "${stamp}.d")
  if(CMAKE_GENERATOR MATCHES "Makefiles")
    # Make hands its jobserver only to a line that names make.
    set(lead env "WAVEKILN_MAKE=$(MAKE)")
    # In a build subfolder with a space, CMake writes a broken rule for a depfile. There the command always runs.
    file(RELATIVE_PATH folder "${CMAKE_BINARY_DIR}" "${CMAKE_CURRENT_BINARY_DIR}")
    if(folder MATCHES " ")
      set(depfile)
      add_custom_command(OUTPUT "${stamp}.always" COMMAND "${CMAKE_COMMAND}" -E true COMMENT "")
      set_source_files_properties("${stamp}.always" PROPERTIES SYMBOLIC TRUE)
      list(APPEND rule_DEPENDS "${stamp}.always")
    endif()
  endif()
  if(rule_FLAGS)
    list(PREPEND rule_FLAGS --)
  endif()
  add_custom_command(OUTPUT "${stamp}" BYPRODUCTS ${rule_BYPRODUCTS} ${depfile}
    COMMAND ${lead} "${wavekiln_EXECUTABLE}" ${rule_ARGS} --stamp "${stamp}" --base "${CMAKE_SOURCE_DIR}"
      ${WAVEKILN_OPTIONS} ${rule_FLAGS}
    DEPENDS "${wavekiln_EXECUTABLE}" ${rule_DEPENDS} WORKING_DIRECTORY "${CMAKE_BINARY_DIR}"
    COMMENT "${rule_COMMENT}" VERBATIM)
  set_property(DIRECTORY APPEND PROPERTY ADDITIONAL_CLEAN_FILES ${rule_CLEAN})
endfunction()

# A target that is one such rule. Its first argument may be ALL.
function(_wavekiln_target name)
  cmake_parse_arguments(PARSE_ARGV 1 target "ALL" "" "")
  set(stamp "${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${name}.stamp")
  _wavekiln_rule("${stamp}" COMMENT "Building ${name}" ${target_UNPARSED_ARGUMENTS})
  if(target_ALL)
    add_custom_target(${name} ALL DEPENDS "${stamp}")
  else()
    add_custom_target(${name} DEPENDS "${stamp}")
  endif()
endfunction()

# Appends OPTION=VALUE to a list, for the first of the variables that has a value. ENV{NAME} is one of the environment.
function(_wavekiln_option list option)
  foreach(name IN LISTS ARGN)
    if(name MATCHES "^ENV{(.*)}$")
      set(value "$ENV{${CMAKE_MATCH_1}}")
    else()
      set(value "${${name}}")
    endif()
    if(NOT value STREQUAL "")
      set(${list} ${${list}} "${option}=${value}" PARENT_SCOPE)
      return()
    endif()
  endforeach()
endfunction()
