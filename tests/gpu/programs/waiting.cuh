// Kernels that keep the GPU busy or wait for the host, each with a limit, and the host's side of them.
#pragma once

#include <chrono>

#include "host.h"

inline double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

inline cudaStream_t new_stream() {
  cudaStream_t stream;
  MUST(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

// Lazy loading would otherwise wait for running kernels at the first launch.
template <typename Kernel>
void preload(Kernel kernel) {
  cudaFuncAttributes attributes;
  MUST(cudaFuncGetAttributes(&attributes, kernel));
}

__device__ inline double gpu_seconds() {
  unsigned long long nanos;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanos));
  return (nanos % (1ull << 50)) * 1e-9;
}

// It reads no memory, so it is known not to wait for anything.
__global__ void busy_for(double seconds) {
  for (const double start = gpu_seconds(); gpu_seconds() - start < seconds;) {}
}

// Sets the second word to the first: it stays 0 if the kernel gave up.
__global__ void await_flag(volatile unsigned* flag, double seconds) {
  for (const double start = gpu_seconds(); !flag[0] && gpu_seconds() - start < seconds;) __nanosleep(20000);
  flag[1] = flag[0];
}

struct Flag {
  volatile unsigned* address;

  Flag() {
    MUST(cudaHostAlloc((void**)&address, 2 * sizeof(unsigned), cudaHostAllocMapped));
    address[0] = address[1] = 0;
  }

  void raise() const { address[0] = 1; }
  bool was_seen() const { return address[1]; }
};
