// The boundary between a pooling kernel and the benchmark program around it.
#pragma once

#include <cstddef>

namespace pooling {

// CK's "avg" kernel leaves the window's sum undivided.
enum class Op { max, min, avg };

// One spatial dimension of a problem.
struct Axis {
    int input;
    int output;
    int window;
    int stride;
    int dilation;
    int left_pad;
    int right_pad;
};

// Tensors are packed NDHWC. A 2D problem has a depth and a depth window of one.
struct Problem {
    int batch;
    int channels;
    Axis depth;
    Axis height;
    Axis width;
};

struct DeviceBuffers {
    const void* input;
    void* output;
    void* indices; // Null unless the kernel writes indices.
};

// Runs the kernel and returns the mean milliseconds of the timed launches.
using Launch = float (*)(const Problem&, const DeviceBuffers&, int warmup, int repeat);

// A kernel, described at run time so that one compile of the harness serves them all.
struct Instance {
    const char* name;
    int dimension;
    Op op;
    bool output_index;
    std::size_t element_size;
    void (*from_float)(float value, void* element);
    float (*to_float)(const void* element);
    Launch launch;
};

// Returns the exit status: 0 success, 1 a failed check, 2 bad usage, 3 a failure to run.
int run_benchmark(const Instance& instance, int argc, char** argv);

} // namespace pooling
