// Built as PTX alone, its kernel takes the driver's compiler seconds. It exits while the library compiles it again.
//
// Usage: slow_to_compile MILLISECONDS_TO_WAIT
#include <unistd.h>

#include <ctime>

#include "host.h"

__global__ void unrolled(float* values) {
  float x = values[threadIdx.x];
#pragma unroll
  for (int i = 0; i < 300; i++) x = sinf(x) * (i + 1) + __fdividef(x, i + 2);
  values[threadIdx.x] = x;
}

int main(int, char** arguments) {
  float* values;
  MUST(cudaMalloc(&values, 128));
  MUST(cudaMemset(values, 0, 128));
  for (int round = 0; round < 5; round++) unrolled<<<1, 32>>>(values);
  MUST(cudaDeviceSynchronize());
  usleep(1000 * atoi(arguments[1]));
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  printf("digest done 1\nfigure returned %.4f\n", time.tv_sec + time.tv_nsec * 1e-9);
}
