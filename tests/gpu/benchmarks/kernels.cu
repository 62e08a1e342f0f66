// The kernels that driver.py loads.

// Works through tiles of a block's size. Each turn is a load and some arithmetic. `words` is a power of two.
__device__ __forceinline__ void process_tiles(const float* in, float* out, unsigned words, unsigned tiles,
                                              unsigned turns) {
  for (unsigned tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    const unsigned first = tile * blockDim.x + threadIdx.x;
    float even = 0, odd = 1;
#pragma unroll 1
    for (unsigned turn = 0; turn < turns; turn++) {
      const float x = in[(first + turn * 4096) & (words - 1)];
#pragma unroll
      for (int k = 0; k < 16; k++) even = even * 0.5f + x, odd = odd * 0.25f + x;
    }
    out[first] = even + odd;
  }
}

#define TILE_KERNEL(name)                                                                                        \
  extern "C" __global__ void name(const float* in, float* out, unsigned words, unsigned tiles, unsigned turns) { \
    process_tiles(in, out, words, tiles, turns);                                                                 \
  }

TILE_KERNEL(long_kernel)
// A second copy, since short launches of `long_kernel` would distort the library's estimate of its time.
TILE_KERNEL(calibration)

extern "C" __global__ void nothing() {}
