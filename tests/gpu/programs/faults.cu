// Launches a kernel that behaves, and then once more with the mistake that the argument names, if any:
// "assertion", or "overrun", which only compute-sanitizer notices. It must have the GPU to itself.
#include <unistd.h>

#include <cassert>

#include "host.h"

constexpr unsigned BLOCKS = 4, BLOCK = 64, COUNT = BLOCKS * BLOCK, NO_THREAD = ~0u, FAULTING_THREAD = 77;

extern "C" __global__ void checked(unsigned* data, unsigned asserting, unsigned overrunning) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i == asserting) printf("thread %u is about to fail with %u\n", i, data[i]);
  assert(i != asserting);
  const unsigned next = data[i] * 3 + i;
  data[i == overrunning ? COUNT + 1 : i] = next;
}

int main(int count, char** arguments) {
  const auto thread_for = [&](const char* mistake) {
    return count > 1 && !strcmp(arguments[1], mistake) ? FAULTING_THREAD : NO_THREAD;
  };
  unsigned *data, host[COUNT];
  // With this odd size, the overrun lands in padding and in no other allocation.
  MUST(cudaMalloc(&data, sizeof host + sizeof *host));
  MUST(cudaMemset(data, 0, sizeof host));
  // The pauses give the library time to load twins.
  for (int round = 0; round < 20; round++) {
    checked<<<BLOCKS, BLOCK>>>(data, NO_THREAD, NO_THREAD);
    MUST(cudaGetLastError());
    MUST(cudaDeviceSynchronize());
    usleep(5000);
  }
  MUST(cudaMemcpy(host, data, sizeof host, cudaMemcpyDefault));
  print_digest("before", host, sizeof host);

  checked<<<BLOCKS, BLOCK>>>(data, thread_for("assertion"), thread_for("overrun"));
  const cudaError_t status = cudaDeviceSynchronize();
  printf("status wait %s\n", cudaGetErrorName(status));
  return status == cudaSuccess ? 0 : 3;
}
