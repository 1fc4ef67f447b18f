# wavekiln_batch_target(<target>...): builds the targets' HIP sources in batches. Nothing else about them changes.
function(wavekiln_batch_target)
  foreach(target IN LISTS ARGN)
    if(NOT TARGET ${target})
      message(FATAL_ERROR "wavekiln_batch_target: there is no target ${target}; call this after add_library")
    endif()
    get_target_property(folder ${target} SOURCE_DIR)
    # Sources and options may still be added until the end of the target's folder.
    cmake_language(EVAL CODE "cmake_language(DEFER DIRECTORY [==[${folder}]==] CALL _wavekiln_take_over ${target})")
  endforeach()
endfunction()

function(_wavekiln_take_over target)
  get_target_property(is_taken ${target} WAVEKILN_BATCHED)
  if(is_taken)
    return()
  endif()
  set(staging "${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${target}.wavekiln")
  get_property(is_multi GLOBAL PROPERTY GENERATOR_IS_MULTI_CONFIG)
  if(is_multi)
    message(FATAL_ERROR "wavekiln_batch_target needs a generator with one configuration, such as Ninja")
  endif()
  get_property(sources TARGET ${target} PROPERTY SOURCES)
  list(FILTER sources EXCLUDE REGEX "^\\$<TARGET_OBJECTS:")
  file(GENERATE OUTPUT "${staging}/objects" CONTENT "$<JOIN:$<TARGET_OBJECTS:${target}>,\n>")
  _wavekiln_rule("${staging}/stamp" COMMENT "Building the HIP sources of ${target} in batches"
    ARGS cmake-batch --target ${target} --build-dir "${CMAKE_BINARY_DIR}" --staging "${staging}"
      --objects "${staging}/objects" ${WAVEKILN_BATCH_OPTIONS}
    DEPENDS ${sources} "${staging}/objects" BYPRODUCTS "${staging}/index")
  target_sources(${target} PRIVATE "${staging}/stamp")
  # In a build subfolder with a space, CMake loses the depfiles by which the objects follow the index.
  file(RELATIVE_PATH folder "${CMAKE_BINARY_DIR}" "${CMAKE_CURRENT_BINARY_DIR}")
  if(folder MATCHES " ")
    set_property(SOURCE ${sources} APPEND PROPERTY OBJECT_DEPENDS "${staging}/index")
  endif()

  set(code_options ${WAVEKILN_BATCH_OPTIONS})
  list(FILTER code_options INCLUDE REGEX "^--(drop-early-inline|prefetch)$")
  set(launcher "${wavekiln_EXECUTABLE}" cc --staged "${staging}" --base "${CMAKE_SOURCE_DIR}"
    ${WAVEKILN_OPTIONS} ${code_options})
  set_target_properties(${target} PROPERTIES WAVEKILN_BATCHED TRUE EXPORT_COMPILE_COMMANDS TRUE
    CXX_COMPILER_LAUNCHER "${launcher}" HIP_COMPILER_LAUNCHER "${launcher}")
endfunction()
