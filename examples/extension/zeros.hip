#include <hip/hip_runtime.h>

__global__ void write_zeros(int* data) { data[threadIdx.x] = 0; }

void zeros(int* data) { write_zeros<<<1, 64>>>(data); }
