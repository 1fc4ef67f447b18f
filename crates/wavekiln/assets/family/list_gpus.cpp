#include <hip/hip_runtime_api.h>
#include <stdio.h>

int main() {
    int count = 0;
    hipError_t error = hipGetDeviceCount(&count);
    for (int index = 0; error == hipSuccess && index < count; ++index) {
        hipDeviceProp_t device;
        error = hipGetDeviceProperties(&device, index);
        if (error == hipSuccess) printf("gpu %s %s\n", device.gcnArchName, device.name);
    }
    if (error != hipSuccess) puts(hipGetErrorString(error));
    return error != hipSuccess;
}
