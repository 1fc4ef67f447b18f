// Follows the kernel in each variant's program. `wavekiln tune` runs it as `PROGRAM -n=SIZE -json=1`.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

static void check(hipError_t error) {
    if (error == hipSuccess) return;
    std::fprintf(stderr, "error: %s\n", hipGetErrorString(error));
    std::exit(3);
}

int main(int argc, char** argv) {
    size_t n = 1 << 20;
    for (int i = 1; i < argc; ++i) std::sscanf(argv[i], "-n=%zu", &n);
    std::vector<float> host(n, 1);
    float *x, *y;
    for (float** buffer : {&x, &y}) {
        check(hipMalloc(buffer, n * sizeof(float)));
        check(hipMemcpy(*buffer, host.data(), n * sizeof(float), hipMemcpyHostToDevice));
    }

    constexpr int warmup = 5, repeat = 50;
    hipEvent_t start, stop;
    check(hipEventCreate(&start));
    check(hipEventCreate(&stop));
    for (int i = 0; i < warmup + repeat; ++i) {
        if (i == warmup) check(hipEventRecord(start));
        {{ name }}<<<(n + {{ tile - 1 }}) / {{ tile }}, block>>>(n, 2, x, y);
    }
    check(hipEventRecord(stop));
    check(hipEventSynchronize(stop));
    float milliseconds = 0;
    check(hipEventElapsedTime(&milliseconds, start, stop));

    check(hipMemcpy(host.data(), y, n * sizeof(float), hipMemcpyDeviceToHost));
    const bool is_right = std::count(host.begin(), host.end(), 1 + 2.f * (warmup + repeat)) == std::ptrdiff_t(n);
    std::printf("{\"latency_ms\": %g, \"verification\": \"%s\"}\n", milliseconds / repeat, is_right ? "PASS" : "FAIL");
    return !is_right;
}
