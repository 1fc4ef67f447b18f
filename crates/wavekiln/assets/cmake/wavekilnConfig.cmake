if(CMAKE_VERSION VERSION_LESS 3.21)
  set(wavekiln_FOUND FALSE)
  set(wavekiln_NOT_FOUND_MESSAGE "wavekiln needs CMake 3.21 or later")
  return()
endif()
cmake_policy(VERSION 3.21)

set(wavekiln_EXECUTABLE [=====[@PROGRAM@]=====] CACHE INTERNAL "")
set(WAVEKILN_OPTIONS "" CACHE STRING "Options for every wavekiln command that builds, such as --memory=32G")
set(WAVEKILN_BATCH_OPTIONS "" CACHE STRING "Options for the wavekiln commands that batch, such as --share-optimiser")

# The functions always come from the binary itself, so an upgrade needs no further step.
execute_process(COMMAND "${wavekiln_EXECUTABLE}" cmake-dir "${CMAKE_BINARY_DIR}/CMakeFiles/wavekiln"
  OUTPUT_VARIABLE _wavekiln_modules OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${wavekiln_EXECUTABLE}")
foreach(_wavekiln_module rule batch opencl pooling tensile ck/InstPrefetchPatch ck/ShardInstantiation)
  include("${_wavekiln_modules}/${_wavekiln_module}.cmake")
endforeach()

# CK includes its own modules by name, in many folders.
if("CK" IN_LIST wavekiln_FIND_COMPONENTS)
  list(PREPEND CMAKE_MODULE_PATH "${_wavekiln_modules}/ck")
endif()
