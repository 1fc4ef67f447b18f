// What all pooling instances share. Hundreds of them may follow this header in one translation
// unit, so only `launch_instance` is a template over the kernel.
#pragma once

#include "ck_tile/core.hpp"

#if defined(POOLING_HAS_SHARED_OBJECT) && !defined(CK_TILE_ERROR)
#define POOLING_SHARES_LOGGING
// CK's logging is most of a program's own host code. These overloads are chosen over its templates,
// which `pooling_shared.cpp` then instantiates once for a whole sweep.
namespace ck_tile {
bool EnvIsEnabled(env::CK_TILE_LOGGING);
void CK_TILE_ERROR(const char* message) noexcept;
} // namespace ck_tile
#endif

#include "ck_tile/host/kernel_launch.hpp"
#include "ck_tile/ops/pooling.hpp"

#include "pooling_harness.hpp"

#include <cstring>
#include <stdexcept>
#include <type_traits>

namespace pooling::fallback {

struct Min {
    template <typename T>
    CK_TILE_HOST_DEVICE static constexpr T GetIdentityValue() {
        return ck_tile::numeric<T>::max();
    }

    template <typename T>
    CK_TILE_HOST_DEVICE constexpr T operator()(const T& least, const T candidate) const {
        return ck_tile::min(least, candidate);
    }
};

} // namespace pooling::fallback

// Qualified look-up follows a using-directive only when the namespace itself lacks the name, so
// `ck_tile::ReduceOp::Min` is CK's own wherever CK has one.
namespace ck_tile::ReduceOp {
using namespace ::pooling::fallback;
}

namespace pooling {

using Index = ck_tile::index_t;

template <int Dimension>
using TensorLengths = std::conditional_t<Dimension == 2, ck_tile::tuple<Index, Index, Index, Index>,
                                         ck_tile::tuple<Index, Index, Index, Index, Index>>;

template <int Dimension>
using WindowLengths =
    std::conditional_t<Dimension == 2, ck_tile::tuple<Index, Index>, ck_tile::tuple<Index, Index, Index>>;

template <int Dimension>
using HostArgs = ck_tile::PoolHostArgs<TensorLengths<Dimension>, WindowLengths<Dimension>>;

template <int Dimension>
using KernelArgs = ck_tile::PoolKernelArgs<TensorLengths<Dimension>, WindowLengths<Dimension>>;

// The kernel is only an address here, so CK's timing loop is instantiated once.
[[gnu::noinline]] inline float time_kernel(const void* entry, Index grid, Index block, void* arguments,
                                           const ck_tile::stream_config& config) {
    return ck_tile::launch_kernel(config, [&](const ck_tile::stream_config& stream) {
        // CK collects the status after each launch.
        static_cast<void>(hipLaunchKernel(entry, dim3(static_cast<unsigned>(grid)),
                                          dim3(static_cast<unsigned>(block)), &arguments, 0,
                                          stream.stream_id_));
    });
}

// A kernel's entry point and CK's host functions for it.
template <int Dimension>
struct KernelFunctions {
    void (*entry)(KernelArgs<Dimension>);
    bool (*supports)(KernelArgs<Dimension>);
    Index (*grid_size)(KernelArgs<Dimension>);
    Index block_size;
};

template <int Dimension>
[[gnu::noinline]] float launch_checked(const KernelFunctions<Dimension>& kernel,
                                       const HostArgs<Dimension>& host,
                                       const ck_tile::stream_config& config) {
    // Assigned member by member over zeros, so that equal launches have equal padding bytes.
    KernelArgs<Dimension> args;
    std::memset(static_cast<void*>(&args), 0, sizeof args);
    args.input_ptr = host.input_ptr;
    args.output_ptr = host.output_ptr;
    args.output_index_ptr = host.output_index_ptr;
    args.input_shape = host.input_shape;
    args.output_shape = host.output_shape;
    args.input_strides = host.input_strides;
    args.output_strides = host.output_strides;
    args.window_lengths = host.window_lengths;
    args.window_strides = host.window_strides;
    args.window_dilations = host.window_dilations;
    args.input_left_pads = host.input_left_pads;
    args.input_right_pads = host.input_right_pads;

    if (!kernel.supports(args)) throw std::runtime_error("the kernel does not support these arguments");
    return time_kernel(reinterpret_cast<const void*>(kernel.entry), kernel.grid_size(args),
                       kernel.block_size, &args, config);
}

template <typename Kernel, int Dimension>
float launch_instance([[maybe_unused]] const HostArgs<Dimension>& host,
                      [[maybe_unused]] const ck_tile::stream_config& config) {
    [[maybe_unused]] void (*const entry)(KernelArgs<Dimension>) =
        ck_tile::kentry<1, Kernel, KernelArgs<Dimension>>;
#ifdef __HIP_DEVICE_COMPILE__
    // Naming the entry point emits the kernel; the rest would be instantiated only to be dropped.
    return 0;
#else
    using Tensor = TensorLengths<Dimension>;
    using Window = WindowLengths<Dimension>;
    return launch_checked<Dimension>({entry, Kernel::template IsSupportedArgument<Tensor, Window>,
                                      Kernel::template CalculateGridSize<Tensor, Window>,
                                      Kernel::BlockSize()},
                                     host, config);
#endif
}

template <int Dimension>
WindowLengths<Dimension> window_lengths(const Problem& p, int Axis::*length) {
    if constexpr (Dimension == 2) return ck_tile::make_tuple(p.height.*length, p.width.*length);
    else return ck_tile::make_tuple(p.depth.*length, p.height.*length, p.width.*length);
}

template <int Dimension>
TensorLengths<Dimension> tensor_lengths(const Problem& p, int Axis::*length) {
    if constexpr (Dimension == 2)
        return ck_tile::make_tuple(p.batch, p.height.*length, p.width.*length, p.channels);
    else
        return ck_tile::make_tuple(p.batch, p.depth.*length, p.height.*length, p.width.*length, p.channels);
}

template <int Dimension>
TensorLengths<Dimension> packed_strides(const Problem& p, int Axis::*length) {
    const Index row = p.width.*length * p.channels;
    const Index plane = p.height.*length * row;
    if constexpr (Dimension == 2) return ck_tile::make_tuple(plane, row, p.channels, 1);
    else return ck_tile::make_tuple(p.depth.*length * plane, plane, row, p.channels, 1);
}

// Calls a `SelectedKernel::launch` on the harness's plain problem.
template <int Dimension>
[[gnu::noinline]] float launch_problem(float (*launch)(const HostArgs<Dimension>&, const ck_tile::stream_config&),
                                       const Problem& p, const DeviceBuffers& buffers, int warmup, int repeat) {
    const HostArgs<Dimension> host(buffers.input, buffers.output, buffers.indices,
                                   tensor_lengths<Dimension>(p, &Axis::input),
                                   tensor_lengths<Dimension>(p, &Axis::output),
                                   packed_strides<Dimension>(p, &Axis::input),
                                   packed_strides<Dimension>(p, &Axis::output),
                                   window_lengths<Dimension>(p, &Axis::window),
                                   window_lengths<Dimension>(p, &Axis::stride),
                                   window_lengths<Dimension>(p, &Axis::dilation),
                                   window_lengths<Dimension>(p, &Axis::left_pad),
                                   window_lengths<Dimension>(p, &Axis::right_pad));
    ck_tile::stream_config config;
    config.time_kernel_ = true;
    config.cold_niters_ = warmup;
    config.nrepeat_ = repeat;
    return launch(host, config);
}

// wavekiln compiles these once for a whole sweep, in `pooling_shared.cpp`.
#define POOLING_INSTANTIATE(keywords, Dimension)                                                       \
    keywords float launch_checked<Dimension>(const KernelFunctions<Dimension>&,                        \
                                             const HostArgs<Dimension>&, const ck_tile::stream_config&); \
    keywords float launch_problem<Dimension>(                                                          \
        float (*)(const HostArgs<Dimension>&, const ck_tile::stream_config&), const Problem&,          \
        const DeviceBuffers&, int, int);

#ifdef POOLING_HAS_SHARED_OBJECT
POOLING_INSTANTIATE(extern template, 2)
POOLING_INSTANTIATE(extern template, 3)
#endif

template <typename Element>
void from_float(float value, void* element) {
    const Element converted = ck_tile::type_convert<Element>(value);
    std::memcpy(element, &converted, sizeof converted);
}

template <typename Element>
float to_float(const void* element) {
    Element value;
    std::memcpy(&value, element, sizeof value);
    return ck_tile::type_convert<float>(value);
}

template <typename Element>
Instance describe(const char* name, int dimension, Op op, bool output_index, Launch launch) {
    return {name, dimension, op, output_index, sizeof(Element), from_float<Element>, to_float<Element>, launch};
}

} // namespace pooling
