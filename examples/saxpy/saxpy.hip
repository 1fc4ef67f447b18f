// y = a * x + y. Each block takes one tile of {{ tile }} elements.
#include <hip/hip_runtime.h>

constexpr int block = {{ block }};
constexpr int unroll = {{ unroll }};

static __device__ size_t element(int step) {
    return (size_t{blockIdx.x} * unroll + step) * block + threadIdx.x;
}

extern "C" __global__ void __launch_bounds__(block) {{ name }}(size_t n, float a, const float* x, float* y) {
#pragma unroll
    for (int step = 0; step < unroll; ++step)
        if (const size_t i = element(step); i < n) y[i] += a * x[i];
}
