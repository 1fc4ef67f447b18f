// Loads and launches a family's variants. It uses only the C library, so that C programs link without libstdc++.
#pragma once

#include <dlfcn.h>
#include <hip/hip_runtime_api.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

namespace wavekiln {
namespace {

// A variant's bundle for one target. Without a kernel, it was not built for that target.
struct Code {
    const char* kernel;
    size_t offset;
    size_t size;
    uint64_t checksum;
};

struct Target {
    const char* id;
    const char* gpus; // The processors that it runs on, between spaces.
    const char* file;
    const Code* code;
    const int64_t* choices;

    // `gpu` is an id such as `gfx90a:sramecc+:xnack-`.
    bool runs_on(const char* gpu) const {
        for (const char* feature = strchr(id, ':'); feature; feature = strchr(feature + 1, ':'))
            if (!memmem(gpu, strlen(gpu), feature, 1 + strcspn(feature + 1, ":"))) return false;
        const size_t length = strcspn(gpu, ":");
        for (const char* word = gpus; *word; word += strcspn(word, " "), word += *word == ' ')
            if (strcspn(word, " ") == length && !strncmp(word, gpu, length)) return true;
        return false;
    }
};

struct Device {
    hipDeviceProp_t properties;
    hipFunction_t* functions; // By variant.
};

constexpr int most_devices = 1024;
thread_local char message[PATH_MAX + 512];

template <class T> bool same(T a, T b) { return a == b; }
inline bool same(const char* a, const char* b) { return b && !strcmp(a, b); }

struct Lock {
    pthread_mutex_t& mutex;
    explicit Lock(pthread_mutex_t& mutex) : mutex(mutex) { pthread_mutex_lock(&mutex); }
    ~Lock() { pthread_mutex_unlock(&mutex); }
};

struct Family {
    const char* name;
    const Target* targets;
    size_t target_count;
    size_t count;
    const unsigned char* embedded; // Null in the lazy form.

    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    Device* devices[most_devices] = {};
    char* folder = nullptr;

    __attribute__((format(printf, 3, 4))) hipError_t fail(hipError_t error, const char* format, ...) const {
        const int start = snprintf(message, sizeof message, "%s: ", name);
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(message + start, sizeof message - start, format, arguments);
        va_end(arguments);
        return error;
    }

    void set_folder(const char* path) {
        const Lock lock(mutex);
        free(folder);
        folder = path ? strdup(path) : nullptr;
    }

    Device* current_device() {
        int index = 0;
        hipError_t error = hipGetDevice(&index);
        if (error == hipSuccess && index >= most_devices) error = hipErrorInvalidDevice;
        if (error == hipSuccess) {
            if (Device* known = __atomic_load_n(&devices[index], __ATOMIC_ACQUIRE)) return known;
            const Lock lock(mutex);
            if (devices[index]) return devices[index];
            auto* device = static_cast<Device*>(calloc(1, sizeof(Device) + count * sizeof(hipFunction_t)));
            error = device ? hipGetDeviceProperties(&device->properties, index) : hipErrorOutOfMemory;
            if (error == hipSuccess) {
                device->functions = reinterpret_cast<hipFunction_t*>(device + 1);
                __atomic_store_n(&devices[index], device, __ATOMIC_RELEASE);
                return device;
            }
            free(device);
        }
        static_cast<void>(fail(error, "cannot use the GPU: %s", hipGetErrorString(error)));
        return nullptr;
    }

    const Target* target_for(size_t variant, const char* variant_name) {
        const Device* device = current_device();
        if (!device) return nullptr;
        char built[512] = "";
        for (const Target* target = targets; target < targets + target_count; ++target) {
            if (!target->code[variant].kernel) continue;
            if (target->runs_on(device->properties.gcnArchName)) return target;
            snprintf(built + strlen(built), sizeof built - strlen(built), " %s", target->id);
        }
        static_cast<void>(fail(hipErrorNoBinaryForGpu, "`%s` has no code for this GPU, %s; it was built for%s",
                               variant_name, device->properties.gcnArchName, built));
        return nullptr;
    }

    // By the product of the ratios between the sizes, so that 1,000 is as near to 2,000 as 10 is to 20.
    size_t choose(const int64_t* sizes, size_t columns) {
        const Device* device = current_device();
        size_t best = count;
        double least = 0;
        for (const Target* target = targets; device && best == count && target < targets + target_count; ++target) {
            if (!target->runs_on(device->properties.gcnArchName)) continue;
            for (const int64_t* choice = target->choices; *choice >= 0; choice += 1 + columns) {
                double distance = 1;
                for (size_t i = 0; i < columns; ++i) {
                    const double a = 1 + __builtin_fabs(double(sizes[i])), b = 1 + __builtin_fabs(double(choice[1 + i]));
                    distance *= a > b ? a / b : b / a;
                }
                if (best == count || distance < least) best = *choice, least = distance;
            }
        }
        if (device && best == count)
            static_cast<void>(fail(hipErrorNotFound, "it was not tuned on %s", device->properties.gcnArchName));
        return best;
    }

    hipError_t launch(size_t variant, const char* variant_name, dim3 blocks, dim3 threads, void** arguments,
                      size_t shared_bytes, hipStream_t stream) {
        Device* device = current_device();
        if (!device) return hipErrorNoDevice;
        hipFunction_t function = __atomic_load_n(&device->functions[variant], __ATOMIC_ACQUIRE);
        if (!function) {
            const Target* target = target_for(variant, variant_name);
            if (!target) return hipErrorNoBinaryForGpu;
            const Lock lock(mutex);
            function = device->functions[variant];
            const hipError_t error = function ? hipSuccess : load(*target, target->code[variant], function);
            if (error != hipSuccess) return error;
            __atomic_store_n(&device->functions[variant], function, __ATOMIC_RELEASE);
        }
        const hipError_t error = hipModuleLaunchKernel(function, blocks.x, blocks.y, blocks.z, threads.x, threads.y,
                                                       threads.z, shared_bytes, stream, arguments, nullptr);
        return error == hipSuccess ? error : fail(error, "cannot launch `%s`: %s", variant_name, hipGetErrorString(error));
    }

    // The module and its image stay for as long as the process.
    hipError_t load(const Target& target, const Code& code, hipFunction_t& function) {
        unsigned char* copy = nullptr;
        hipError_t error = embedded ? hipSuccess : read(target, code, copy);
        if (error == hipSuccess) {
            hipModule_t module;
            error = hipModuleLoadData(&module, embedded ? embedded + code.offset : copy);
            if (error == hipSuccess) error = hipModuleGetFunction(&function, module, code.kernel);
            if (error != hipSuccess) return fail(error, "cannot load `%s`: %s", code.kernel, hipGetErrorString(error));
        } else {
            free(copy);
        }
        return error;
    }

    hipError_t read(const Target& target, const Code& code, unsigned char*& copy) {
        char own[PATH_MAX] = ".", path[PATH_MAX + 256];
        Dl_info info;
        link_map* module = nullptr;
        if (!folder && dladdr1(this, &info, reinterpret_cast<void**>(&module), RTLD_DL_LINKMAP) &&
            realpath(*module->l_name ? module->l_name : "/proc/self/exe", own))
            *strrchr(own, '/') = '\0';
        snprintf(path, sizeof path, "%s/%s", folder ? folder : own, target.file);
        FILE* file = fopen(path, "rbe");
        if (!file) return fail(hipErrorFileNotFound, "cannot open `%s`: %m; copy it there, or call %s_set_code_folder", path, name);
        copy = static_cast<unsigned char*>(malloc(code.size));
        const bool is_whole = copy && !fseeko(file, code.offset, SEEK_SET) && fread(copy, code.size, 1, file) == 1;
        fclose(file);
        uint64_t checksum = 0xcbf29ce484222325;
        for (size_t i = 0; is_whole && i < code.size; ++i) checksum = (checksum ^ copy[i]) * 0x100000001b3;
        if (is_whole && checksum == code.checksum) return hipSuccess;
        return fail(hipErrorInvalidImage, "`%s` is damaged or from another build; copy the one built with this library", path);
    }
};

} // namespace
} // namespace wavekiln
