// Device memory, as host memory at addresses that repeat from run to run.
#include "standin.hpp"

#include <sys/mman.h>

#include <mutex>

namespace standin {
namespace {

constexpr std::size_t page = 4096;

struct Heap {
    std::mutex mutex;
    // Far from where Linux puts programs, libraries and stacks. Addresses are never reused.
    std::uintptr_t next = 0x2000'0000'0000;
    std::map<std::uintptr_t, std::size_t> sizes;
};

// Never destroyed: a program's own static destructors may still free memory.
Heap& heap() {
    static Heap& instance = *new Heap;
    return instance;
}

} // namespace

void* allocate(std::size_t size) {
    const std::lock_guard lock(heap().mutex);
    void* const address = mmap(reinterpret_cast<void*>(heap().next), size, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0);
    if (address == MAP_FAILED) return nullptr;
    heap().sizes[heap().next] = size;
    // An unmapped page follows, to catch overruns.
    heap().next += (size + page - 1) / page * page + page;
    return address;
}

bool is_allocated(const void* address, std::size_t size) {
    const std::lock_guard lock(heap().mutex);
    const auto start = reinterpret_cast<std::uintptr_t>(address);
    auto block = heap().sizes.upper_bound(start);
    if (block == heap().sizes.begin()) return false;
    --block;
    return size <= block->second && start - block->first <= block->second - size;
}

} // namespace standin

using namespace standin;

hipError_t hipMalloc(void** address, size_t size) {
    if (!address) return record(hipErrorInvalidValue);
    *address = size ? allocate(size) : nullptr;
    return record(*address || !size ? hipSuccess : hipErrorOutOfMemory);
}

hipError_t hipFree(void* address) {
    if (!address) return hipSuccess;
    const std::lock_guard lock(heap().mutex);
    const auto block = heap().sizes.extract(reinterpret_cast<std::uintptr_t>(address));
    if (!block) return record(hipErrorInvalidValue);
    munmap(address, block.mapped());
    return hipSuccess;
}

hipError_t hipMemcpy(void* target, const void* source, size_t size, hipMemcpyKind kind) {
    if (!size) return hipSuccess;
    const bool to_device = kind == hipMemcpyHostToDevice || kind == hipMemcpyDeviceToDevice;
    const bool from_device = kind == hipMemcpyDeviceToHost || kind == hipMemcpyDeviceToDevice;
    if (!target || !source || (to_device && !is_allocated(target, size)) ||
        (from_device && !is_allocated(source, size)))
        return record(hipErrorInvalidValue);
    std::memmove(target, source, size);
    return hipSuccess;
}

hipError_t hipMemset(void* target, int value, size_t size) {
    if (!size) return hipSuccess;
    if (!is_allocated(target, size)) return record(hipErrorInvalidValue);
    std::memset(target, value, size);
    return hipSuccess;
}

hipError_t hipHostMalloc(void** address, size_t size, unsigned) { return hipMalloc(address, size); }
hipError_t hipMallocManaged(void** address, size_t size, unsigned) { return hipMalloc(address, size); }
hipError_t hipMallocAsync(void** address, size_t size, hipStream_t) { return hipMalloc(address, size); }
hipError_t hipHostFree(void* address) { return hipFree(address); }
hipError_t hipFreeAsync(void* address, hipStream_t) { return hipFree(address); }

hipError_t hipMemsetAsync(void* target, int value, size_t size, hipStream_t) {
    return hipMemset(target, value, size);
}

hipError_t hipMemcpyAsync(void* target, const void* source, size_t size, hipMemcpyKind kind, hipStream_t) {
    return hipMemcpy(target, source, size, kind);
}

hipError_t hipMemcpyWithStream(void* target, const void* source, size_t size, hipMemcpyKind kind, hipStream_t) {
    return hipMemcpy(target, source, size, kind);
}

hipError_t hipMemcpyDtoH(void* target, hipDeviceptr_t source, size_t size) {
    return hipMemcpy(target, source, size, hipMemcpyDeviceToHost);
}

// librocblas does not load without these, and calls none of them for a GEMM.
hipError_t hipDeviceGetDefaultMemPool(hipMemPool_t*, int) { return record(hipErrorNotSupported); }
hipError_t hipMemPoolTrimTo(hipMemPool_t, size_t) { return record(hipErrorNotSupported); }
hipError_t hipPointerGetAttributes(hipPointerAttribute_t*, const void*) { return record(hipErrorNotSupported); }
hipError_t hipMemcpy2DAsync(void*, size_t, const void*, size_t, size_t, size_t, hipMemcpyKind, hipStream_t) {
    return record(hipErrorNotSupported);
}
