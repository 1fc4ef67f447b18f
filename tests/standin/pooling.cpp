// Carries out a CK pooling launch on the CPU, from the kernel's mangled name and argument bytes.
// It scatters each input to its windows, where the benchmark's reference gathers, so that the two
// are unlikely to share a mistake.
#include "standin.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace standin {
namespace {

// A binary floating-point format with a sign bit. Only finite values matter here.
struct Format {
    std::size_t size;
    int fraction_bits;
    int bias;
    std::uint32_t largest;

    std::uint32_t sign_bit() const { return std::uint32_t{1} << (8 * size - 1); }

    float decode(std::uint32_t bits) const {
        const std::uint32_t unit = std::uint32_t{1} << fraction_bits;
        const auto exponent = static_cast<int>((bits & ~sign_bit()) >> fraction_bits);
        const auto significand = static_cast<float>(bits % unit + (exponent ? unit : 0));
        const float magnitude = std::ldexp(significand, std::max(exponent, 1) - bias - fraction_bits);
        return bits & sign_bit() ? -magnitude : magnitude;
    }

    // Magnitudes grow with their bits, so bisection finds the nearest. Ties go to the even one.
    std::uint32_t encode(float value) const {
        const float magnitude = std::fabs(value);
        std::uint32_t low = 0, high = largest;
        while (high - low > 1) {
            const std::uint32_t middle = low + (high - low) / 2;
            (decode(middle) <= magnitude ? low : high) = middle;
        }
        const float below = magnitude - decode(low), above = decode(high) - magnitude;
        const std::uint32_t bits = below < above || (below == above && low % 2 == 0) ? low : high;
        return bits && value < 0 ? bits | sign_bit() : bits;
    }
};

Format format_of(Bytes mangled_type) {
    const std::string gpu = target_id();
    const bool has_ocp_fp8 = gpu.starts_with("gfx950") || gpu.starts_with("gfx12");
    if (mangled_type.starts_with("f")) return {4, 23, 127, 0x7f7fffff};
    if (mangled_type.starts_with("DF16_")) return {2, 10, 15, 0x7bff};
    if (mangled_type.starts_with("DF16b") || mangled_type.starts_with("t")) return {2, 7, 127, 0x7f7f};
    if (mangled_type.starts_with("DB8_")) return has_ocp_fp8 ? Format{1, 3, 7, 0x7e} : Format{1, 3, 8, 0x7f};
    fail("STANDIN_POOLING does not know this kernel's data type");
}

// N, D, H, W, C. The window's fields use the same five places.
using Five = std::array<std::int64_t, 5>;

struct Arguments {
    char* input;
    char* output;
    char* indices;
    Five input_shape, output_shape, input_strides, output_strides;
    Five window, stride, dilation, left_pad;
};

Arguments decode_arguments(Bytes bytes) {
    constexpr std::size_t size_2d = 128, size_3d = 168;
    if (bytes.size() != size_2d && bytes.size() != size_3d) fail("STANDIN_POOLING does not know these arguments");
    const bool has_depth = bytes.size() == size_3d;
    std::size_t cursor = 3 * sizeof(char*);
    const auto next = [&](bool spatial_only, std::int64_t neutral) {
        Five values;
        for (std::size_t axis = 0; axis < 5; ++axis) {
            const bool absent = (axis == 1 && !has_depth) || (spatial_only && (axis == 0 || axis == 4));
            values[axis] = absent ? neutral : read_at<std::int32_t>(bytes, cursor);
            cursor += absent ? 0 : sizeof(std::int32_t);
        }
        return values;
    };
    return {read_at<char*>(bytes, 0), read_at<char*>(bytes, 8), read_at<char*>(bytes, 16),
            next(false, 1), next(false, 1), next(false, 0), next(false, 0),
            next(true, 1), next(true, 1), next(true, 1), next(true, 0)};
}

template <typename Visit>
void for_each_point(const Five& shape, const Visit& visit) {
    for (Five point{};;) {
        visit(point);
        int axis = 4;
        while (axis >= 0 && ++point[axis] >= shape[axis]) point[axis--] = 0;
        if (axis < 0) return;
    }
}

std::size_t offset_of(const Five& point, const Five& strides) {
    std::int64_t offset = 0;
    for (std::size_t axis = 0; axis < 5; ++axis) offset += point[axis] * strides[axis];
    return static_cast<std::size_t>(offset);
}

// The number of elements that a tensor spans, all of which must be device memory.
std::size_t checked_extent(const char* address, Five shape, const Five& strides, std::size_t element_size) {
    for (std::int64_t& length : shape) --length;
    const std::size_t extent = offset_of(shape, strides) + 1;
    if (!is_allocated(address, extent * element_size)) fail("a pooling tensor exceeds its allocation");
    return extent;
}

// Finds the output whose window holds `source` at `tap`, if there is one.
bool find_output(const Arguments& a, const Five& source, const Five& tap, Five& output) {
    for (std::size_t axis = 0; axis < 5; ++axis) {
        const std::int64_t corner = source[axis] + a.left_pad[axis] - tap[axis] * a.dilation[axis];
        output[axis] = corner / a.stride[axis];
        if (corner < 0 || corner % a.stride[axis] != 0 || output[axis] >= a.output_shape[axis]) return false;
    }
    return true;
}

} // namespace

void emulate_pooling(const std::string& kernel_name, Bytes arguments) {
    constexpr Bytes marker = "11PoolProblemI";
    const std::size_t start = kernel_name.find(marker);
    if (start == std::string::npos) return;
    const Bytes problem = Bytes(kernel_name).substr(start + marker.size());
    const auto mentions = [&](Bytes text) { return problem.find(text) != Bytes::npos; };
    const bool is_max = mentions("3MaxELb"), is_min = mentions("3MinELb"), is_sum = mentions("3AddELb");
    if (!is_max && !is_min && !is_sum) fail("STANDIN_POOLING does not know the operator of " + kernel_name);
    const bool writes_indices = mentions("3MaxELb1") || mentions("3MinELb1");

    const Format format = format_of(problem);
    const Arguments a = decode_arguments(arguments);
    checked_extent(a.input, a.input_shape, a.input_strides, format.size);
    if (writes_indices) checked_extent(a.indices, a.output_shape, a.output_strides, sizeof(std::int32_t));
    const std::size_t extent = checked_extent(a.output, a.output_shape, a.output_strides, format.size);

    constexpr float huge = std::numeric_limits<float>::max();
    std::vector<float> results(extent, is_sum ? 0 : is_max ? -huge : huge);
    std::vector<std::int32_t> winners(extent, 0);
    for_each_point(a.input_shape, [&](const Five& source) {
        const std::size_t from = offset_of(source, a.input_strides);
        std::uint32_t bits = 0;
        std::memcpy(&bits, a.input + from * format.size, format.size);
        const float value = format.decode(bits);
        for_each_point(a.window, [&](const Five& tap) {
            Five output;
            if (!find_output(a, source, tap, output)) return;
            const std::size_t to = offset_of(output, a.output_strides);
            if (is_sum) {
                results[to] += value;
            } else if (is_max ? value > results[to] : value < results[to]) {
                results[to] = value;
                winners[to] = static_cast<std::int32_t>(from);
            }
        });
    });

    for_each_point(a.output_shape, [&](const Five& output) {
        const std::size_t to = offset_of(output, a.output_strides);
        const std::uint32_t bits = format.encode(results[to]);
        std::memcpy(a.output + to * format.size, &bits, format.size);
        if (writes_indices) std::memcpy(a.indices + to * sizeof(std::int32_t), &winners[to], sizeof(std::int32_t));
    });
}

} // namespace standin
