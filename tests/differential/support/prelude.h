// The little of HIP that the sets need. The real headers would cost a second for each pass.
#pragma once
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __launch_bounds__(most) __attribute__((amdgpu_flat_work_group_size(1, most)))
#define BOTH __host__ __device__
#define LANE __builtin_amdgcn_workitem_id_x()
#define BARRIER __builtin_amdgcn_s_barrier()
struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned count = 1) : x(count), y(1), z(1) {}
};
extern "C" {
int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);
int __hipPushCallConfiguration(dim3, dim3, unsigned long = 0, void* = nullptr);
int printf(const char*, ...);
}
