#include <hip/hip_runtime.h>

__global__ void write_ones(int* data) { data[threadIdx.x] = 1; }

void ones(int* data) { write_ones<<<1, 64>>>(data); }
