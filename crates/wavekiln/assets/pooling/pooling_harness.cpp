// The pooling benchmark program, apart from its kernel.
#include "pooling_harness.hpp"

#include <hip/hip_runtime_api.h>

#include <charconv>
#include <climits>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <new>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace pooling {
namespace {

enum ExitStatus { exit_success, exit_check_failed, exit_bad_usage, exit_run_failed };

struct UsageError : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// ---- Command line

struct Options {
    Problem problem{1, 32, {4, 0, 2, 2, 1, 0, 0}, {16, 0, 2, 2, 1, 0, 0}, {16, 0, 2, 2, 1, 0, 0}};
    int verify = 1;
    int warmup = 5;
    int repeat = 20;
    int log = 1;
    int json = 0;
};

struct Flag {
    const char* name;
    int* value;
    int least;
    int most;
    bool needs_3d;
    const char* meaning;
};

std::vector<Flag> flags_of(Options& options) {
    Problem& p = options.problem;
    return {
        {"n", &p.batch, 1, INT_MAX, false, "batch size"},
        {"d", &p.depth.input, 1, INT_MAX, true, "input depth"},
        {"h", &p.height.input, 1, INT_MAX, false, "input height"},
        {"w", &p.width.input, 1, INT_MAX, false, "input width"},
        {"c", &p.channels, 1, INT_MAX, false, "channels"},
        {"wz", &p.depth.window, 1, INT_MAX, true, "window depth"},
        {"wy", &p.height.window, 1, INT_MAX, false, "window height"},
        {"wx", &p.width.window, 1, INT_MAX, false, "window width"},
        {"sz", &p.depth.stride, 1, INT_MAX, true, "stride in depth"},
        {"sy", &p.height.stride, 1, INT_MAX, false, "stride in height"},
        {"sx", &p.width.stride, 1, INT_MAX, false, "stride in width"},
        {"dz", &p.depth.dilation, 1, INT_MAX, true, "dilation in depth"},
        {"dy", &p.height.dilation, 1, INT_MAX, false, "dilation in height"},
        {"dx", &p.width.dilation, 1, INT_MAX, false, "dilation in width"},
        {"pdz", &p.depth.left_pad, 0, INT_MAX, true, "padding in front"},
        {"pdzr", &p.depth.right_pad, 0, INT_MAX, true, "padding behind"},
        {"phy", &p.height.left_pad, 0, INT_MAX, false, "padding above"},
        {"phyr", &p.height.right_pad, 0, INT_MAX, false, "padding below"},
        {"pwx", &p.width.left_pad, 0, INT_MAX, false, "padding on the left"},
        {"pwxr", &p.width.right_pad, 0, INT_MAX, false, "padding on the right"},
        {"verify", &options.verify, 0, 1, false, "1 checks the result on the CPU"},
        {"warmup", &options.warmup, 0, INT_MAX, false, "launches before timing"},
        {"repeat", &options.repeat, 1, INT_MAX, false, "timed launches"},
        {"log", &options.log, 0, INT_MAX, false, "0 leaves the shapes out of the report"},
        {"json", &options.json, 0, 1, false, "1 reports as one JSON object"},
    };
}

bool asks_for_help(int argc, char** argv) {
    for (int i = 1; i < argc; ++i) {
        const std::string_view word = argv[i];
        if (word == "-help" || word == "--help" || word == "-?") return true;
    }
    return false;
}

void print_help(const Instance& instance, const char* program) {
    std::printf("Benchmarks %s.\n\nUsage: %s [-FLAG=VALUE]...\n\nFlags, with their defaults:\n",
                instance.name, program);
    Options defaults;
    for (const Flag& flag : flags_of(defaults)) {
        if (flag.needs_3d && instance.dimension != 3) continue;
        const std::string usage = std::string(flag.name) + "=" + std::to_string(*flag.value);
        std::printf("  -%-11s %s\n", usage.c_str(), flag.meaning);
    }
    std::puts("\nExit status: 0 success, 1 a failed check, 2 bad usage, 3 a failure to run.");
}

void apply_argument(const std::string& word, const std::vector<Flag>& flags, int dimension) {
    const std::size_t equals = word.find('=');
    const std::string key = word.substr(0, equals);
    for (const Flag& flag : flags) {
        if (key != std::string("-") + flag.name) continue;
        if (flag.needs_3d && dimension != 3)
            throw UsageError("`" + key + "` applies only to 3D kernels, and this one is 2D");
        const std::string text = equals == std::string::npos ? "" : word.substr(equals + 1);
        const char* const end = text.data() + text.size();
        const auto parsed = std::from_chars(text.data(), end, *flag.value);
        if (parsed.ec != std::errc{} || parsed.ptr != end || *flag.value < flag.least ||
            *flag.value > flag.most)
            throw UsageError("`" + word + "`: expected `" + key + "=N` with an integer N from " +
                             std::to_string(flag.least) + " to " + std::to_string(flag.most));
        return;
    }
    throw UsageError("unknown flag `" + key + "`");
}

// ---- Shapes

// Kernels address bytes with signed 32-bit offsets, after rounding lengths up to whole tiles.
constexpr std::int64_t addressable = INT32_MAX - 65535;

void derive_output_length(Axis& axis, const std::string& name) {
    const std::int64_t padded = std::int64_t{axis.input} + axis.left_pad + axis.right_pad;
    const std::int64_t span = std::int64_t{axis.window - 1} * axis.dilation + 1;
    if (padded > addressable)
        throw UsageError("the padded " + name + " is too large for 32-bit indices");
    if (span > padded)
        throw UsageError("the output is empty: the window spans " + std::to_string(span) +
                         ", but the padded " + name + " is " + std::to_string(padded));
    axis.output = static_cast<int>((padded - span) / axis.stride + 1);
}

// A length of each axis, such as `&Axis::input`, picks a tensor.
using Length = int Axis::*;

// In floating point, so that no product of flags overflows.
double volume(const Problem& p, Length length) {
    return static_cast<double>(p.depth.*length) * (p.height.*length) * (p.width.*length);
}

double element_count(const Problem& p, Length length) {
    return volume(p, length) * p.batch * p.channels;
}

void require_addressable(const std::string& what, double count, std::size_t element_size) {
    if (count * static_cast<double>(element_size) > static_cast<double>(addressable))
        throw UsageError(what + " is too large for 32-bit indices: keep it under 2 GiB");
}

Options parse_options(const Instance& instance, int argc, char** argv) {
    Options options;
    const std::vector<Flag> flags = flags_of(options);
    for (int i = 1; i < argc; ++i) apply_argument(argv[i], flags, instance.dimension);

    Problem& p = options.problem;
    if (instance.dimension == 2) p.depth = {1, 1, 1, 1, 1, 0, 0};
    derive_output_length(p.depth, "depth");
    derive_output_length(p.height, "height");
    derive_output_length(p.width, "width");
    require_addressable("the input", element_count(p, &Axis::input), instance.element_size);
    require_addressable("the output", element_count(p, &Axis::output), instance.element_size);
    require_addressable("the window", volume(p, &Axis::window), instance.element_size);
    if (instance.output_index)
        require_addressable("the index tensor", element_count(p, &Axis::output), sizeof(int));
    return options;
}

// ---- Tensors

// Elements in the kernel's own data type.
class HostTensor {
public:
    HostTensor(const Instance& instance, const Problem& problem, Length length)
        : instance_(instance),
          bytes_(static_cast<std::size_t>(element_count(problem, length)) * instance.element_size) {}

    std::size_t size() const { return bytes_.size() / instance_.element_size; }
    std::size_t size_in_bytes() const { return bytes_.size(); }
    void* data() { return bytes_.data(); }
    float get(std::size_t i) const { return instance_.to_float(&bytes_[i * instance_.element_size]); }
    void set(std::size_t i, float value) {
        instance_.from_float(value, &bytes_[i * instance_.element_size]);
    }

private:
    const Instance& instance_;
    std::vector<unsigned char> bytes_;
};

// Every value is exact in every data type, and every sum is exact in float in any order. Values
// and sums stay far from fp8's limits and are never -0: there the OCP and FNUZ formats differ only
// by a factor of two, so the check holds even when the host and the GPU disagree on the format.
void fill_input(HostTensor& input, Op op, const Problem& problem) {
    std::uint64_t state = 1;
    const auto random_below = [&state](std::uint64_t bound) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        return static_cast<int>((state >> 33) % bound);
    };
    constexpr int most_terms_per_sum = 256;
    const auto window = static_cast<std::uint64_t>(volume(problem, &Axis::window));
    for (std::size_t i = 0; i < input.size(); ++i) {
        if (op == Op::avg) {
            const int eighths = random_below(window) < most_terms_per_sum ? random_below(17) - 8 : 0;
            input.set(i, static_cast<float>(eighths) / 8);
        } else {
            const auto significand = static_cast<float>(8 + random_below(8));
            const float magnitude = std::ldexp(significand, random_below(9) - 8);
            input.set(i, random_below(2) ? magnitude : -magnitude);
        }
    }
}

void check_hip(hipError_t status, const char* action) {
    if (status != hipSuccess)
        throw std::runtime_error(std::string("cannot ") + action + ": " + hipGetErrorString(status));
}

class DeviceMemory {
public:
    explicit DeviceMemory(std::size_t size) : size_(size) {
        if (size_) check_hip(hipMalloc(&address_, size_), "allocate GPU memory");
    }
    DeviceMemory(const DeviceMemory&) = delete;
    DeviceMemory& operator=(const DeviceMemory&) = delete;
    ~DeviceMemory() {
        if (size_) static_cast<void>(hipFree(address_));
    }

    void* address() const { return address_; }
    void upload(const void* source) {
        check_hip(hipMemcpy(address_, source, size_, hipMemcpyHostToDevice), "copy to the GPU");
    }
    void download(void* target) const {
        if (size_)
            check_hip(hipMemcpy(target, address_, size_, hipMemcpyDeviceToHost), "copy from the GPU");
    }
    // All ones is no valid result or index, so an element that the kernel skips fails the check.
    void poison() {
        if (size_) check_hip(hipMemset(address_, 0xff, size_), "fill GPU memory");
    }

private:
    void* address_ = nullptr;
    std::size_t size_;
};

// ---- CPU reference

// Lists the input offsets that one output element reduces. Padding contributes none.
void list_window(const Problem& p, std::size_t element, std::vector<int>& offsets) {
    auto rest = static_cast<int>(element);
    const auto take = [&rest](int length) {
        const int coordinate = rest % length;
        rest /= length;
        return coordinate;
    };
    const int channel = take(p.channels);
    const int column = take(p.width.output);
    const int row = take(p.height.output);
    const int plane = take(p.depth.output);

    const auto for_each_tap = [](const Axis& axis, int position, int outer, const auto& visit) {
        for (int tap = 0; tap < axis.window; ++tap) {
            const int at = position * axis.stride + tap * axis.dilation - axis.left_pad;
            if (at >= 0 && at < axis.input) visit(outer * axis.input + at);
        }
    };
    offsets.clear();
    for_each_tap(p.depth, plane, rest, [&](int z) {
        for_each_tap(p.height, row, z, [&](int y) {
            for_each_tap(p.width, column, y, [&](int x) { offsets.push_back(x * p.channels + channel); });
        });
    });
}

float reduce(Op op, const HostTensor& input, const std::vector<int>& offsets) {
    float result = op == Op::avg ? 0 : input.get(static_cast<std::size_t>(offsets.front()));
    for (const int offset : offsets) {
        const float value = input.get(static_cast<std::size_t>(offset));
        if (op == Op::avg) result += value;
        else result = op == Op::max ? std::fmax(result, value) : std::fmin(result, value);
    }
    return result;
}

bool is_close(float actual, float expected) {
    constexpr float tolerance = 1e-3f;
    return std::fabs(actual - expected) <= tolerance * std::fmax(1.0f, std::fabs(expected));
}

// Targets round differently, so a sum that the data type cannot hold may go to either neighbour.
bool is_rounding_of(const Instance& instance, float actual, float exact) {
    if (is_close(actual, exact)) return true;
    std::uint32_t bits = 0;
    instance.from_float(exact, &bits);
    const float one_side = instance.to_float(&bits);
    if (std::fabs(one_side) < std::fabs(exact)) ++bits;
    else if (std::fabs(one_side) > std::fabs(exact)) --bits;
    return is_close(actual, one_side) || is_close(actual, instance.to_float(&bits));
}

// Any of the elements that tie for the result is a correct index.
bool points_at_result(int index, float result, const HostTensor& input, const std::vector<int>& offsets) {
    for (const int offset : offsets)
        if (offset == index) return is_close(input.get(static_cast<std::size_t>(offset)), result);
    return false;
}

struct Report {
    double milliseconds = 0;
    double bytes_moved = 0;
    std::size_t wrong_values = 0;
    std::size_t wrong_indices = 0;

    bool failed() const { return wrong_values + wrong_indices > 0; }
    double gigabytes_per_second() const { return bytes_moved / milliseconds / 1e6; }
};

void verify(const Instance& instance, const Problem& problem, const HostTensor& input,
            const HostTensor& output, const std::vector<int>& indices, Report& report) {
    constexpr std::size_t most_shown = 5;
    std::vector<int> offsets;
    for (std::size_t i = 0; i < output.size(); ++i) {
        list_window(problem, i, offsets);
        // A window wholly in the padding has no maximum or minimum.
        if (offsets.empty() && instance.op != Op::avg) continue;
        const float expected = reduce(instance.op, input, offsets);
        const float actual = output.get(i);
        if (!is_rounding_of(instance, actual, expected) && report.wrong_values++ < most_shown)
            std::fprintf(stderr, "output[%zu] is %g, expected %g\n", i, double{actual}, double{expected});
        if (instance.output_index && !points_at_result(indices[i], expected, input, offsets) &&
            report.wrong_indices++ < most_shown)
            std::fprintf(stderr, "index[%zu] is %d, which is not where its window holds %g\n", i,
                         indices[i], double{expected});
    }
}

// ---- Running and reporting

Report measure(const Instance& instance, const Options& options) {
    const Problem& problem = options.problem;
    HostTensor input(instance, problem, &Axis::input);
    HostTensor output(instance, problem, &Axis::output);
    std::vector<int> indices(instance.output_index ? output.size() : 0);
    const std::size_t index_bytes = indices.size() * sizeof(int);

    DeviceMemory device_input(input.size_in_bytes());
    DeviceMemory device_output(output.size_in_bytes());
    DeviceMemory device_indices(index_bytes);
    fill_input(input, instance.op, problem);
    device_input.upload(input.data());
    device_output.poison();
    device_indices.poison();

    Report report;
    report.bytes_moved = static_cast<double>(input.size_in_bytes() + output.size_in_bytes() + index_bytes);
    report.milliseconds = double{instance.launch(
        problem, {device_input.address(), device_output.address(), device_indices.address()},
        options.warmup, options.repeat)};
    check_hip(hipDeviceSynchronize(), "finish the kernel");

    if (options.verify) {
        device_output.download(output.data());
        device_indices.download(indices.data());
        verify(instance, problem, input, output, indices, report);
    }
    return report;
}

std::string spatial_list(const Problem& p, int dimension, Length length) {
    const std::string plane = std::to_string(p.height.*length) + ", " + std::to_string(p.width.*length);
    return dimension == 3 ? std::to_string(p.depth.*length) + ", " + plane : plane;
}

struct Shape {
    const char* name;
    std::string lengths;
};

std::vector<Shape> shapes_of(const Problem& p, int dimension) {
    const auto spatial = [&](Length length) { return spatial_list(p, dimension, length); };
    const auto tensor = [&](Length length) {
        return std::to_string(p.batch) + ", " + spatial(length) + ", " + std::to_string(p.channels);
    };
    return {{"input", tensor(&Axis::input)},         {"output", tensor(&Axis::output)},
            {"window", spatial(&Axis::window)},      {"stride", spatial(&Axis::stride)},
            {"dilation", spatial(&Axis::dilation)},  {"left_pad", spatial(&Axis::left_pad)},
            {"right_pad", spatial(&Axis::right_pad)}};
}

const char* verdict(const Options& options, const Report& report) {
    return !options.verify ? "SKIPPED" : report.failed() ? "FAIL" : "PASS";
}

void print_text(const Instance& instance, const Options& options, const Report& report) {
    std::printf("kernel:       %s\n", instance.name);
    if (options.log)
        for (const Shape& shape : shapes_of(options.problem, instance.dimension))
            std::printf("%-13s [%s]\n", (std::string(shape.name) + ":").c_str(), shape.lengths.c_str());
    std::printf("latency:      %.6g ms\n", report.milliseconds);
    std::printf("bandwidth:    %.6g GB/s\n", report.gigabytes_per_second());
    std::printf("verification: %s", verdict(options, report));
    if (report.failed())
        std::printf(" (%zu wrong values, %zu wrong indices)", report.wrong_values, report.wrong_indices);
    std::putchar('\n');
}

std::string json_string(std::string_view text) {
    std::string quoted = "\"";
    for (const char c : text) {
        if (c == '"' || c == '\\') quoted += '\\';
        quoted += c >= ' ' && c <= '~' ? c : ' ';
    }
    return quoted + '"';
}

void print_json_number(const char* key, double value) {
    if (std::isfinite(value)) std::printf(", \"%s\": %.6g", key, value);
    else std::printf(", \"%s\": null", key);
}

void print_json(const Instance& instance, const Options& options, const Report& report) {
    std::printf("{\"kernel\": %s", json_string(instance.name).c_str());
    for (const Shape& shape : shapes_of(options.problem, instance.dimension))
        std::printf(", \"%s\": [%s]", shape.name, shape.lengths.c_str());
    std::printf(", \"warmup\": %d, \"repeat\": %d", options.warmup, options.repeat);
    print_json_number("latency_ms", report.milliseconds);
    print_json_number("bandwidth_gb_s", report.gigabytes_per_second());
    std::printf(", \"verification\": \"%s\", \"wrong_values\": %zu, \"wrong_indices\": %zu}\n",
                verdict(options, report), report.wrong_values, report.wrong_indices);
}

int report_run_failure(const Instance& instance, const Options& options, const char* message) {
    std::fprintf(stderr, "error: %s\n", message);
    if (options.json)
        std::printf("{\"kernel\": %s, \"error\": %s}\n", json_string(instance.name).c_str(),
                    json_string(message).c_str());
    return exit_run_failed;
}

} // namespace

int run_benchmark(const Instance& instance, int argc, char** argv) {
    if (asks_for_help(argc, argv)) {
        print_help(instance, argv[0]);
        return exit_success;
    }
    Options options;
    try {
        options = parse_options(instance, argc, argv);
        const Report report = measure(instance, options);
        (options.json ? print_json : print_text)(instance, options, report);
        return report.failed() ? exit_check_failed : exit_success;
    } catch (const UsageError& error) {
        std::fprintf(stderr, "error: %s\nhint: `-help` lists the flags\n", error.what());
        return exit_bad_usage;
    } catch (const std::bad_alloc&) {
        return report_run_failure(instance, options, "out of host memory");
    } catch (const std::exception& error) {
        return report_run_failure(instance, options, error.what());
    }
}

} // namespace pooling
