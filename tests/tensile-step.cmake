# A project that is only the step by which rocBLAS 5.5.1 makes its device libraries, from the folder `logic`.
# The rest of Tensile's CMake would build its host library. Tensile_ROOT has the script that the step runs.
cmake_minimum_required(VERSION 3.21)
project(step NONE)
file(READ "$ENV{TENSILE_DIR}/Tensile/cmake/TensileConfig.cmake" text)
string(FIND "${text}" "function(TensileCreateCopyTarget" at)
string(SUBSTRING "${text}" ${at} -1 functions)
cmake_language(EVAL CODE "${functions}")
TensileCreateLibraryFiles("${CMAKE_SOURCE_DIR}/logic" "${CMAKE_BINARY_DIR}/Tensile"
  ARCHITECTURE gfx1100 CODE_OBJECT_VERSION default COMPILER hipcc LIBRARY_FORMAT msgpack
  MERGE_FILES SEPARATE_ARCHITECTURES LAZY_LIBRARY_LOADING)
