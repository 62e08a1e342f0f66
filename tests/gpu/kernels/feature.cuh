// What the feature kernels have in common. programs/features.cu launches and checks them.
#pragma once

#define FEATURE(name) extern "C" __global__ void name(const unsigned* in, unsigned* out)
#define BOUNDED_FEATURE(name, ...) \
  extern "C" __global__ void __launch_bounds__(__VA_ARGS__) name(const unsigned* in, unsigned* out)
#define HOST_DEVICE __host__ __device__

// The usual launch has THREADS threads in blocks of BLOCK. Both buffers hold WORDS words.
constexpr unsigned BLOCK = 256, THREADS = 64 * BLOCK, WORDS = 8 * THREADS;

using u64 = unsigned long long;

__device__ __forceinline__ unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

__device__ __forceinline__ unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

HOST_DEVICE __forceinline__ unsigned mix(unsigned x) {
  x = (x ^ x >> 15) * 2654435761u;
  return x ^ x >> 13;
}
