// Kernels at the limit of something: registers, stack, shared memory, parameters or resident blocks.
#include <cooperative_groups.h>

#include "feature.cuh"

// Keeps COUNT values alive through a loop whose length the compiler cannot know.
template <unsigned COUNT>
HOST_DEVICE __forceinline__ unsigned use_registers(const unsigned* in, unsigned i) {
  unsigned values[COUNT], sum = 0;
#pragma unroll
  for (unsigned k = 0; k < COUNT; k++) values[k] = in[i + 32 * k];
#pragma unroll 1
  for (unsigned turns = in[0] % 2 + 2; turns; turns--) {
#pragma unroll
    for (unsigned k = 0; k < COUNT; k++) values[k] = values[k] * 5 + values[(k + 1) % COUNT];
  }
#pragma unroll
  for (unsigned k = 0; k < COUNT; k++) sum ^= values[k];
  return sum;
}
BOUNDED_FEATURE(registers255, BLOCK, 1) { out[thread_index()] = use_registers<256>(in, thread_index()); }
BOUNDED_FEATURE(threads1024, 1024, 1) { out[thread_index()] = use_registers<64>(in, thread_index()); }

// Has a frame on the stack, which must be unchanged after a call. The bits of `way` say how deep the calls go.
template <unsigned DEPTH, unsigned ALIGNMENT = 4>
HOST_DEVICE __noinline__ unsigned framed(const unsigned* in, unsigned x, unsigned way) {
  alignas(ALIGNMENT) volatile unsigned own[5];
#pragma unroll 1
  for (unsigned k = 0; k < 5; k++) own[k] = in[(x + k) % THREADS];
  if constexpr (DEPTH > 0) x = way & 1 ? framed<DEPTH - 1>(in, mix(x), way / 2) : ~x;
  return own[x % 5] ^ x;
}

// No registers to spare, and a stack pointer that is aligned and, if compiled separately, moves with each call.
BOUNDED_FEATURE(nested_frames, 1024, 1) {
  const unsigned i = thread_index();
  out[i] = framed<2, 64>(in, use_registers<64>(in, i), i / 32) + framed<0>(in, i, 0);
}

// Functions that are called through a pointer always move the stack pointer.
__device__ unsigned (*framed_functions[2])(const unsigned*, unsigned, unsigned) = {framed<0>, framed<1>};
BOUNDED_FEATURE(frames_by_pointer, 1024, 1) {
  const unsigned i = thread_index();
  out[i] = framed_functions[i / 32 % 2](in, use_registers<64>(in, i), i / 64);
}

constexpr unsigned LARGE_TILE = 60 * 1024 / sizeof(unsigned);
FEATURE(large_shared) {
  extern __shared__ unsigned large_tile[];
  for (unsigned k = threadIdx.x; k < LARGE_TILE; k += BLOCK) large_tile[k] = in[k];
  __syncthreads();
  out[thread_index()] = large_tile[in[thread_index()] % LARGE_TILE];
}

constexpr unsigned PARAMETER_WORDS = 1016;
struct Parameters {
  unsigned words[PARAMETER_WORDS];
};
extern "C" __global__ void large_parameters(const __grid_constant__ Parameters parameters, unsigned* out) {
  out[thread_index()] = parameters.words[thread_index() % PARAMETER_WORDS] + parameters.words[PARAMETER_WORDS - 1];
}

// Launched with as many blocks as the GPU can hold, each of which waits for all the others.
FEATURE(grid_sync) {
  const unsigned i = thread_index();
  if (i < THREADS) out[i] = mix(in[i]);
  cooperative_groups::this_grid().sync();
  if (i < THREADS) out[THREADS + i] = out[THREADS - 1 - i];
}

// Launched from several threads and streams at once, and around a device reset.
FEATURE(many_streams) { out[thread_index()] += in[thread_index()]; }
FEATURE(around_reset) { out[thread_index()] = ~in[thread_index()]; }
