#pragma once
#include <hip/hip_runtime.h>

template <class T> __global__ void fill(T* data, T value) { data[blockIdx.x * blockDim.x + threadIdx.x] = value; }
