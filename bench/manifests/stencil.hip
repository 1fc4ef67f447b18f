// A one-dimensional stencil through LDS.
#include <hip/hip_runtime.h>

constexpr int threads = {{ tile_m }}, items = {{ tile_n }}, radius = {{ tile_k }};

static __device__ float weigh(const float* centre, const float* weights) {
    float sum = 0;
#pragma unroll {{ unroll }}
    for (int offset = -radius; offset <= radius; ++offset) sum = fmaf(centre[offset], weights[offset + radius], sum);
    return sum;
}

extern "C" __global__ void __launch_bounds__(threads) {{ name }}(const float* in, const float* weights, float* out, int n) {
    __shared__ float tile[threads * items + 2 * radius];
    const int start = blockIdx.x * threads * items;
    for (int i = threadIdx.x; i < threads * items + 2 * radius; i += threads) tile[i] = in[min(max(start + i - radius, 0), n - 1)];
    __syncthreads();
    for (int item = 0; item < items; ++item)
        if (const int i = item * threads + threadIdx.x; start + i < n) out[start + i] = weigh(tile + radius + i, weights);
}
