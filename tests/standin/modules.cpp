// Leads from the handles that a program holds to kernels and variables, registered or loaded.
#include "standin.hpp"

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <optional>

using namespace standin;

namespace {

// HIP passes images without their size, so only their own headers bound them.
Bytes unbounded(const void* image) { return {static_cast<const char*>(image), std::size_t{1} << 40}; }

struct Module {
    Bytes image;
    std::optional<CodeObject> parsed;
    std::map<std::string, std::size_t> registered_variable_sizes;

    CodeObject& code() {
        if (!parsed) parsed = load_for_this_gpu(image);
        return *parsed;
    }

    Kernel& kernel(const std::string& name) {
        const auto found = code().kernels.find(name);
        if (found == code().kernels.end()) fail("the code object for " + target_id() + " lacks the kernel " + name);
        return found->second;
    }

    Variable& variable(const std::string& name) {
        const auto found = code().variables.find(name);
        if (found == code().variables.end()) fail("the code object for " + target_id() + " lacks the variable " + name);
        const auto registered = registered_variable_sizes.find(name);
        if (registered != registered_variable_sizes.end() && registered->second != found->second.size)
            fail("the host and the code object disagree on the size of the variable " + name);
        return found->second;
    }
};

struct Registered {
    Module* module;
    std::string name;
};

struct Registry {
    std::mutex mutex;
    std::map<const void*, Registered> by_host_address;
};

// Never destroyed: programs unregister while they exit.
Registry& registry() {
    static Registry& instance = *new Registry;
    return instance;
}

const Registered& registered_at(const void* host_address) {
    const auto found = registry().by_host_address.find(host_address);
    if (found == registry().by_host_address.end()) fail("the program uses a kernel or variable that it never registered");
    return found->second;
}

const Kernel& kernel_at(const void* host_address) {
    const std::lock_guard lock(registry().mutex);
    const auto& [module, name] = registered_at(host_address);
    // Any kernel of a module may use any of its variables.
    for (const auto& entry : module->registered_variable_sizes) module->variable(entry.first);
    return module->kernel(name);
}

// Allocated at first use, so that addresses do not depend on the order of registration.
Variable& with_storage(Variable& variable) {
    if (!variable.storage) {
        variable.storage = allocate(std::max<std::size_t>(variable.size, 1));
        if (!variable.storage) fail("no memory for a device variable");
        std::memcpy(variable.storage, variable.initial_bytes.data(), variable.initial_bytes.size());
    }
    return variable;
}

const Variable& variable_at(const void* host_address) {
    const std::lock_guard lock(registry().mutex);
    const auto& [module, name] = registered_at(host_address);
    return with_storage(module->variable(name));
}

char* address_in(const void* symbol, std::size_t offset) {
    return static_cast<char*>(variable_at(symbol).storage) + offset;
}

Module& module_of(hipModule_t handle) { return *reinterpret_cast<Module*>(handle); }
const Kernel& kernel_of(hipFunction_t handle) { return *reinterpret_cast<const Kernel*>(handle); }

hipError_t load_module(hipModule_t* handle, Bytes image) {
    // rocBLAS tries each variant in turn.
    if (is_for_other_variant(image)) return record(hipErrorNoBinaryForGpu);
    *handle = reinterpret_cast<hipModule_t>(new Module{{}, load_for_this_gpu(image), {}});
    return hipSuccess;
}

// A fixed answer keeps the grids of persistent kernels the same in every build.
hipError_t occupancy(int* blocks, const Kernel&) {
    *blocks = 1;
    return hipSuccess;
}

struct CallConfiguration {
    Geometry geometry;
    hipStream_t stream;
};

thread_local std::vector<CallConfiguration> pending_calls;

} // namespace

// ---- What the compiler's own code calls

extern "C" Module* __hipRegisterFatBinary(const void* wrapper) {
    constexpr std::uint32_t wrapper_magic = 0x48495046;
    if (read_at<std::uint32_t>(unbounded(wrapper), 0) != wrapper_magic) fail("the fat binary's wrapper is not HIP's");
    const void* const image = read_at<const void*>(unbounded(wrapper), 8);
    if (!image) fail("the program was linked without its fat binary");
    auto* const module = new Module{unbounded(image), {}, {}};
    if (is_switched_on("STANDIN_EAGER")) module->code();
    return module;
}

extern "C" void __hipUnregisterFatBinary(Module* module) {
    const std::lock_guard lock(registry().mutex);
    std::erase_if(registry().by_host_address, [&](const auto& entry) { return entry.second.module == module; });
    delete module;
}

// Several objects may register one template kernel. The first wins, as in the real runtime.
extern "C" void __hipRegisterFunction(Module* module, const void* host_address, char*, const char* name,
                                      unsigned, void*, void*, void*, void*, int*) {
    const std::lock_guard lock(registry().mutex);
    registry().by_host_address.insert({host_address, {module, name}});
    if (is_switched_on("STANDIN_EAGER")) module->kernel(name);
}

extern "C" void __hipRegisterVar(Module* module, void* host_address, char*, const char* name, int,
                                 size_t size, int, int) {
    const std::lock_guard lock(registry().mutex);
    registry().by_host_address.insert({host_address, {module, name}});
    module->registered_variable_sizes[name] = size;
    if (is_switched_on("STANDIN_EAGER")) module->variable(name);
}

// On the device, a managed variable's own name belongs to a pointer to its storage.
extern "C" void __hipRegisterManagedVar(Module* module, void** pointer, void* initial_value, const char* name,
                                        size_t size, unsigned) {
    const std::lock_guard lock(registry().mutex);
    Variable variable{size, std::string(static_cast<const char*>(initial_value), size)};
    *pointer = with_storage(variable).storage;
    module->registered_variable_sizes[name] = sizeof(void*);
    if (is_switched_on("STANDIN_EAGER")) module->variable(name);
}

hipError_t __hipPushCallConfiguration(dim3 grid, dim3 block, size_t dynamic_lds, hipStream_t stream) {
    pending_calls.push_back({{grid, block, dynamic_lds}, stream});
    return hipSuccess;
}

hipError_t __hipPopCallConfiguration(dim3* grid, dim3* block, size_t* dynamic_lds, hipStream_t* stream) {
    if (pending_calls.empty()) fail("a kernel was called without a launch configuration");
    const CallConfiguration call = pending_calls.back();
    pending_calls.pop_back();
    *grid = call.geometry.grid;
    *block = call.geometry.block;
    *dynamic_lds = call.geometry.dynamic_lds;
    *stream = call.stream;
    return hipSuccess;
}

// ---- Registered kernels and variables

hipError_t hipLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments, size_t dynamic_lds,
                           hipStream_t) {
    return launch(kernel_at(function), {grid, block, dynamic_lds}, arguments, nullptr);
}

hipError_t hipFuncGetAttributes(hipFuncAttributes* attributes, const void* function) {
    const Kernel& kernel = kernel_at(function);
    *attributes = {};
    attributes->maxThreadsPerBlock = static_cast<int>(kernel.max_block_size);
    attributes->numRegs = static_cast<int>(kernel.vgprs);
    attributes->sharedSizeBytes = kernel.static_lds;
    return hipSuccess;
}

hipError_t hipFuncSetAttribute(const void*, hipFuncAttribute, int) { return hipSuccess; }

hipError_t hipOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* function, int, size_t) {
    return occupancy(blocks, kernel_at(function));
}

hipError_t hipGetSymbolAddress(void** address, const void* symbol) {
    *address = variable_at(symbol).storage;
    return hipSuccess;
}

hipError_t hipGetSymbolSize(size_t* size, const void* symbol) {
    *size = variable_at(symbol).size;
    return hipSuccess;
}

hipError_t hipMemcpyToSymbol(const void* symbol, const void* source, size_t size, size_t offset, hipMemcpyKind) {
    return hipMemcpy(address_in(symbol, offset), source, size, hipMemcpyHostToDevice);
}

hipError_t hipMemcpyFromSymbol(void* target, const void* symbol, size_t size, size_t offset, hipMemcpyKind) {
    return hipMemcpy(target, address_in(symbol, offset), size, hipMemcpyDeviceToHost);
}

// ---- Loaded modules

hipError_t hipModuleLoad(hipModule_t* module, const char* path) {
    std::FILE* const file = std::fopen(path, "rb");
    if (!file) return record(hipErrorFileNotFound);
    std::string image;
    char chunk[65536];
    while (const std::size_t size = std::fread(chunk, 1, sizeof chunk, file)) image.append(chunk, size);
    std::fclose(file);
    return load_module(module, image);
}

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
    return image ? load_module(module, unbounded(image)) : record(hipErrorInvalidValue);
}

hipError_t hipModuleLoadDataEx(hipModule_t* module, const void* image, unsigned, hipJitOption*, void**) {
    return hipModuleLoadData(module, image);
}

hipError_t hipModuleUnload(hipModule_t module) {
    if (!module) return record(hipErrorInvalidHandle);
    delete &module_of(module);
    return hipSuccess;
}

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
    if (!module) return record(hipErrorInvalidHandle);
    // rocBLAS asks each of its modules in turn.
    if (!module_of(module).code().kernels.contains(name)) return record(hipErrorNotFound);
    *function = reinterpret_cast<hipFunction_t>(&module_of(module).kernel(name));
    return hipSuccess;
}

hipError_t hipModuleGetGlobal(hipDeviceptr_t* address, size_t* size, hipModule_t module, const char* name) {
    if (!module) return record(hipErrorInvalidHandle);
    const std::lock_guard lock(registry().mutex);
    const Variable& variable = with_storage(module_of(module).variable(name));
    if (address) *address = variable.storage;
    if (size) *size = variable.size;
    return hipSuccess;
}

hipError_t hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, hipFunction_t function, int, size_t) {
    return function ? occupancy(blocks, kernel_of(function)) : record(hipErrorInvalidHandle);
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                 unsigned block_x, unsigned block_y, unsigned block_z, unsigned dynamic_lds,
                                 hipStream_t, void** arguments, void** extra) {
    if (!function) return record(hipErrorInvalidHandle);
    return launch(kernel_of(function), {{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, dynamic_lds},
                  arguments, extra);
}

// The size of the grid is given in threads here.
hipError_t hipExtModuleLaunchKernel(hipFunction_t function, unsigned size_x, unsigned size_y, unsigned size_z,
                                    unsigned block_x, unsigned block_y, unsigned block_z, size_t dynamic_lds,
                                    hipStream_t stream, void** arguments, void** extra, hipEvent_t, hipEvent_t, unsigned) {
    if (!block_x || !block_y || !block_z) return record(hipErrorInvalidConfiguration);
    const auto blocks = [](unsigned size, unsigned block) { return size / block + (size % block != 0); };
    return hipModuleLaunchKernel(function, blocks(size_x, block_x), blocks(size_y, block_y), blocks(size_z, block_z),
                                 block_x, block_y, block_z, dynamic_lds, stream, arguments, extra);
}
