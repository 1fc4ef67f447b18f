// The pretended GPU: its properties, errors, streams and events.
#include "standin.hpp"

#include <hip/hip_deprecated.h>

#include <cstdio>
#include <cstdlib>
#include <utility>

namespace standin {
namespace {

constexpr std::size_t memory_size = std::size_t{64} << 30;
constexpr float elapsed_milliseconds = 1;

thread_local hipError_t last_error = hipSuccess;

int compute_units() {
    const char* value = std::getenv("STANDIN_CUS");
    return value && *value ? std::atoi(value) : 64;
}

// HIP 5 and HIP 6 lay the same fields out differently.
template <typename Properties = hipDeviceProp_t>
Properties properties() {
    const std::string processor = processor_of(target_id());
    Properties p{};
    std::snprintf(p.name, sizeof p.name, "Stand-in %s", processor.c_str());
    std::snprintf(p.gcnArchName, sizeof p.gcnArchName, "%s", target_id().c_str());
    // A name ends in one digit each for the minor version and the stepping.
    p.major = std::atoi(processor.substr(3, processor.size() - 5).c_str());
    p.minor = processor[processor.size() - 2] - '0';
    p.warpSize = p.major > 9 ? 32 : 64;
    p.totalGlobalMem = memory_size;
    p.sharedMemPerBlock = p.maxSharedMemoryPerMultiProcessor = lds_per_block();
    p.regsPerBlock = 65536;
    p.multiProcessorCount = compute_units();
    p.maxThreadsPerBlock = 1024;
    p.maxThreadsPerMultiProcessor = 2048;
    for (int& threads : p.maxThreadsDim) threads = p.maxThreadsPerBlock;
    for (int& blocks : p.maxGridSize) blocks = INT32_MAX;
    p.clockRate = p.memoryClockRate = 1'000'000;
    p.l2CacheSize = 4 << 20;
    if constexpr (requires { p.gcnArch; }) {
        p.gcnArch = 100 * p.major + 10 * p.minor + std::stoi(processor.substr(processor.size() - 1), nullptr, 16);
    } else {
        p.sharedMemPerMultiprocessor = p.sharedMemPerBlock;
    }
    return p;
}

// Streams and events hold nothing, because every call completes at once.
template <typename Handle>
hipError_t create(Handle* handle) {
    if (!handle) return record(hipErrorInvalidValue);
    *handle = reinterpret_cast<Handle>(new char);
    return hipSuccess;
}

hipError_t destroy(void* handle) {
    delete static_cast<char*>(handle);
    return record(handle ? hipSuccess : hipErrorInvalidHandle);
}

template <typename T>
hipError_t answer(T* result, T value) {
    if (!result) return record(hipErrorInvalidValue);
    *result = value;
    return hipSuccess;
}

} // namespace

void fail(const std::string& message) {
    std::fprintf(stderr, "stand-in HIP: %s\n", message.c_str());
    std::abort();
}

bool is_switched_on(const char* variable) {
    const char* value = std::getenv(variable);
    return value && std::string_view(value) == "1";
}

std::string processor_of(const std::string& target) { return target.substr(0, target.find(':')); }

std::string target_id() {
    const char* value = std::getenv("STANDIN_ARCH");
    const std::string target = value && *value ? value : "gfx942";
    if (!target.starts_with("gfx") || processor_of(target).size() < 6)
        fail("STANDIN_ARCH is `" + target + "`, but must name a GPU, such as `gfx942`");
    return target;
}

std::size_t lds_per_block() { return (processor_of(target_id()) == "gfx950" ? 160 : 64) * 1024; }

hipError_t record(hipError_t status) {
    if (status != hipSuccess) last_error = status;
    return status;
}

} // namespace standin

using namespace standin;

hipError_t hipGetLastError() { return std::exchange(last_error, hipSuccess); }
hipError_t hipPeekAtLastError() { return last_error; }
const char* hipGetErrorString(hipError_t status) { return hipGetErrorName(status); }

const char* hipGetErrorName(hipError_t status) {
    switch (status) {
    case hipSuccess: return "hipSuccess";
    case hipErrorInvalidValue: return "hipErrorInvalidValue";
    case hipErrorOutOfMemory: return "hipErrorOutOfMemory";
    case hipErrorInvalidConfiguration: return "hipErrorInvalidConfiguration";
    case hipErrorInvalidDevice: return "hipErrorInvalidDevice";
    case hipErrorInvalidHandle: return "hipErrorInvalidHandle";
    case hipErrorFileNotFound: return "hipErrorFileNotFound";
    case hipErrorNotFound: return "hipErrorNotFound";
    default: return "hipErrorUnknown";
    }
}

hipError_t hipInit(unsigned) { return hipSuccess; }
hipError_t hipRuntimeGetVersion(int* version) { return answer(version, HIP_VERSION); }
hipError_t hipDriverGetVersion(int* version) { return answer(version, HIP_VERSION); }
hipError_t hipGetDeviceCount(int* count) { return answer(count, 1); }
hipError_t hipGetDevice(int* device) { return answer(device, 0); }
hipError_t hipSetDevice(int device) { return record(device == 0 ? hipSuccess : hipErrorInvalidDevice); }
hipError_t hipDeviceSynchronize() { return hipSuccess; }
hipError_t hipDeviceReset() { return hipSuccess; }

hipError_t hipMemGetInfo(size_t* available, size_t* total) {
    return answer(available, memory_size) == hipSuccess ? answer(total, memory_size) : hipErrorInvalidValue;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* result, int device) {
    return device == 0 ? answer(result, properties()) : record(hipErrorInvalidDevice);
}

extern "C" hipError_t hip5_properties(hipDeviceProp_tR0000* result, int device) asm("hipGetDeviceProperties");
hipError_t hip5_properties(hipDeviceProp_tR0000* result, int device) {
    return device == 0 ? answer(result, properties<hipDeviceProp_tR0000>()) : record(hipErrorInvalidDevice);
}

hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int device) {
    if (device != 0) return record(hipErrorInvalidDevice);
    const hipDeviceProp_t p = properties();
    switch (attribute) {
    case hipDeviceAttributeWarpSize: return answer(value, p.warpSize);
    case hipDeviceAttributeMultiprocessorCount: return answer(value, p.multiProcessorCount);
    case hipDeviceAttributeComputeCapabilityMajor: return answer(value, p.major);
    case hipDeviceAttributeComputeCapabilityMinor: return answer(value, p.minor);
    case hipDeviceAttributeMaxThreadsPerBlock: return answer(value, p.maxThreadsPerBlock);
    case hipDeviceAttributeMaxThreadsPerMultiProcessor: return answer(value, p.maxThreadsPerMultiProcessor);
    case hipDeviceAttributeMaxRegistersPerBlock: return answer(value, p.regsPerBlock);
    case hipDeviceAttributeClockRate: return answer(value, p.clockRate);
    case hipDeviceAttributeL2CacheSize: return answer(value, p.l2CacheSize);
    case hipDeviceAttributeMaxSharedMemoryPerBlock:
    case hipDeviceAttributeMaxSharedMemoryPerMultiprocessor:
        return answer(value, static_cast<int>(p.sharedMemPerBlock));
    default: return record(hipErrorInvalidValue);
    }
}

hipError_t hipStreamCreate(hipStream_t* stream) { return create(stream); }
hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned) { return create(stream); }
hipError_t hipStreamDestroy(hipStream_t stream) { return destroy(stream); }
hipError_t hipStreamSynchronize(hipStream_t) { return hipSuccess; }
hipError_t hipStreamQuery(hipStream_t) { return hipSuccess; }
hipError_t hipStreamIsCapturing(hipStream_t, hipStreamCaptureStatus* status) {
    return answer(status, hipStreamCaptureStatusNone);
}
hipError_t hipStreamWaitEvent(hipStream_t, hipEvent_t, unsigned) { return hipSuccess; }

hipError_t hipExtStreamGetCUMask(hipStream_t, uint32_t words, uint32_t* mask) {
    const uint32_t units = compute_units();
    if (!mask || 32 * words < units) return record(hipErrorInvalidValue);
    std::memset(mask, 0, words * sizeof *mask);
    for (uint32_t unit = 0; unit < units; ++unit) mask[unit / 32] |= 1u << unit % 32;
    return hipSuccess;
}

hipError_t hipEventCreate(hipEvent_t* event) { return create(event); }
hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned) { return create(event); }
hipError_t hipEventDestroy(hipEvent_t event) { return destroy(event); }
hipError_t hipEventRecord(hipEvent_t, hipStream_t) { return hipSuccess; }
hipError_t hipEventSynchronize(hipEvent_t) { return hipSuccess; }
hipError_t hipEventQuery(hipEvent_t) { return hipSuccess; }
hipError_t hipEventElapsedTime(float* time, hipEvent_t, hipEvent_t) { return answer(time, elapsed_milliseconds); }
