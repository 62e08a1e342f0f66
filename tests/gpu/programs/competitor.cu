// Keeps the GPU busy for the seconds given as its argument, so that other processes are preempted and lose their caches.
#include <chrono>
#include <cstdlib>

#include "host.h"

constexpr unsigned COUNT = 1 << 24;

__global__ void busy_work(float* values) {
  float& value = values[blockIdx.x * blockDim.x + threadIdx.x];
  float x = value;
  for (int turn = 0; turn < 400; turn++) x = x * 0.99f + 1;
  value = x;
}

int main(int count, char** arguments) {
  using Clock = std::chrono::steady_clock;
  const auto end = Clock::now() + std::chrono::seconds(count > 1 ? atoi(arguments[1]) : 10);
  // Waiting must not take a core from the programs under test.
  MUST(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync));
  float* values;
  MUST(cudaMalloc(&values, COUNT * sizeof(float)));
  for (bool first = true; Clock::now() < end; first = false) {
    for (int k = 0; k < 4; k++) busy_work<<<COUNT / 256, 256>>>(values);
    MUST(cudaGetLastError());
    MUST(cudaDeviceSynchronize());
    if (first) puts("busy"), fflush(stdout);
  }
}
