# cmake -B build -DCMAKE_CXX_COMPILER=amdclang++ -Dwavekiln_DIR="$(wavekiln cmake-dir)"
cmake_minimum_required(VERSION 3.21)
project(fill CXX)
find_package(wavekiln REQUIRED)

add_library(fill fill_float.cpp fill_int.cpp)
target_compile_options(fill PRIVATE "SHELL:-x hip" -O3 --offload-arch=gfx942)
wavekiln_batch_target(fill)
