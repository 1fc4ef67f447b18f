// Multiplies matrices of ones, so that every element of the result must be K.
#include <algorithm>
#include <cstdio>
#include <vector>

int main(int argc, char** argv) {
    int m = 1024, n = 1024, k = 1024;
    for (int i = 1; i < argc; ++i)
        std::sscanf(argv[i], "-m=%d", &m), std::sscanf(argv[i], "-n=%d", &n), std::sscanf(argv[i], "-k=%d", &k);
    const size_t sizes[] = {size_t(m) * k, size_t(k) * n, size_t(m) * n};
    std::vector<half_t> host(*std::max_element(sizes, sizes + 3), half_t(1));
    void* buffers[3];
    for (int i = 0; i < 3; ++i) {
        HIP_CHECK_ERROR(hipMalloc(&buffers[i], sizes[i] * sizeof(half_t)));
        HIP_CHECK_ERROR(hipMemcpy(buffers[i], host.data(), sizes[i] * sizeof(half_t), hipMemcpyHostToDevice));
    }
    const float milliseconds = time_gemm({buffers[0], buffers[1], buffers[2], 1, m, n, k, k, k, n}, 5, 50);
    if (milliseconds < 0) return std::puts("error: this kernel does not suit the problem"), 3;

    HIP_CHECK_ERROR(hipMemcpy(host.data(), buffers[2], sizes[2] * sizeof(half_t), hipMemcpyDeviceToHost));
    const bool is_right = size_t(std::count(host.begin(), host.begin() + sizes[2], half_t(k))) == sizes[2];
    std::printf("{\"latency_ms\": %g, \"verification\": \"%s\"}\n", milliseconds, is_right ? "PASS" : "FAIL");
    return !is_right;
}
