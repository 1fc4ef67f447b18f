# wavekiln_tensile_device_libraries(): the target tensile-device-libraries, into PROJECT_BINARY_DIR/library.
function(wavekiln_tensile_device_libraries)
  set(TENSILE_VERBOSITY "" CACHE STRING "From 0, for no progress, to 3")
  set(TENSILE_JOBS "" CACHE STRING "The most jobs for the device libraries")
  set(TENSILE_CODE_OBJECT_VERSION V4 CACHE STRING "V4 or V5")
  set(TENSILE_LOGIC_DIR "${tensile_SOURCE_DIR}/../../../projects/rocblas/library/src/blas3/Tensile/Logic/asm_full"
    CACHE PATH "The folder of logic files")

  list(JOIN GPU_TARGETS "," targets)
  set(options ${TENSILE_BUILD_OPTS} --merge-files --separate-architectures --lazy-library-loading
    --no-short-file-names "--architecture=${targets}" "--code-object-version=${TENSILE_CODE_OBJECT_VERSION}")
  if(DEFINED TENSILE_SOURCE_TREE)
    cmake_path(SET TENSILE_DIR NORMALIZE "${TENSILE_SOURCE_TREE}/../..")
  endif()
  _wavekiln_option(options --tensile TENSILE_DIR ENV{TENSILE_DIR})
  _wavekiln_option(options --python TENSILE_PYTHON ENV{TENSILE_PYTHON} Python3_EXECUTABLE)
  _wavekiln_option(options --cxx-compiler CMAKE_CXX_COMPILER)
  _wavekiln_option(options --verbose TENSILE_VERBOSITY)
  _wavekiln_option(options --jobs TENSILE_JOBS)
  _wavekiln_target(tensile-device-libraries ALL
    ARGS tensile ${options} "${TENSILE_LOGIC_DIR}" "${PROJECT_BINARY_DIR}" HIP)
endfunction()
