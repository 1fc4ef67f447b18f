// A stand-in for libamdhip64 that checks and logs launches without a GPU. README.md has its settings.
#pragma once

#include <hip/hip_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace standin {

using Bytes = std::string_view;

// ---- device.cpp

[[noreturn]] void fail(const std::string& message);
bool is_switched_on(const char* variable);
// The pretended GPU, such as `gfx942:xnack-`.
std::string target_id();
std::string processor_of(const std::string& target);
std::size_t lds_per_block();
// Returns the status, and keeps a failure for hipGetLastError.
hipError_t record(hipError_t status);

inline Bytes slice(Bytes bytes, std::uint64_t offset, std::uint64_t size) {
    if (offset > bytes.size() || size > bytes.size() - offset) fail("device code is cut short or corrupt");
    return bytes.substr(offset, size);
}

template <typename T>
T read_at(Bytes bytes, std::uint64_t offset) {
    T value;
    std::memcpy(&value, slice(bytes, offset, sizeof value).data(), sizeof value);
    return value;
}

// ---- memory.cpp

// Zeroed memory at an address that depends only on the allocations before it. Null if there is none.
void* allocate(std::size_t size);
bool is_allocated(const void* address, std::size_t size);

// ---- code_object.cpp

struct Argument {
    std::size_t offset;
    std::size_t size;
};

struct Kernel {
    std::string name;
    std::vector<Argument> explicit_arguments;
    std::size_t static_lds;
    std::size_t max_block_size;
    std::size_t vgprs;
};

struct Variable {
    std::size_t size;
    std::string initial_bytes; // Empty for a variable that starts as zeros.
    void* storage = nullptr;
};

struct CodeObject {
    std::string target;
    std::map<std::string, Kernel> kernels;
    std::map<std::string, Variable> variables;
};

CodeObject parse_code_object(Bytes elf);

// ---- bundle.cpp

// Takes a bundle, a compressed bundle or a bare code object.
CodeObject load_for_this_gpu(Bytes image);
// Whether it is a bare code object for this processor with other features, such as the other xnack setting.
bool is_for_other_variant(Bytes image);

// ---- launch.cpp

struct Geometry {
    dim3 grid;
    dim3 block;
    std::size_t dynamic_lds;
};

// Takes the arguments as HIP does: a pointer to each, or else one packed buffer in `extra`.
hipError_t launch(const Kernel& kernel, const Geometry& geometry, void** pointers, void** extra);

// ---- pooling.cpp

// Does nothing unless the kernel is one of CK's pooling kernels.
void emulate_pooling(const std::string& kernel_name, Bytes arguments);

} // namespace standin
