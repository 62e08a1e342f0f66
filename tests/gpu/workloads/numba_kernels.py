"""Kernels that Numba compiles, from our Python and from its own."""

import math

import harness
import numpy as np

# numba-cuda 0.30 refers to this alias, which NumPy 2.5 has dropped.
vars(np).setdefault("row_stack", np.vstack)

from numba import cuda, float32, guvectorize, int32, vectorize  # noqa: E402
from numba.cuda import random  # noqa: E402

TILE, COUNT = 16, 1 << 20
TAPS = np.array([1, 4, 6, 4, 1], np.float32) / 16

generator = np.random.default_rng(0)
floats = generator.standard_normal(COUNT, np.float32)
integers = generator.integers(256, size=COUNT, dtype=np.int32)


@cuda.jit
def tiled_product(left, right, out):
    a, b = cuda.shared.array((TILE, TILE), float32), cuda.shared.array((TILE, TILE), float32)
    column, row = cuda.grid(2)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    total = float32(0)
    for start in range(0, left.shape[1], TILE):
        a[y, x], b[y, x] = left[row, start + x], right[start + y, column]
        cuda.syncthreads()
        for inner in range(TILE):
            total += a[y, inner] * b[inner, x]
        cuda.syncthreads()
    out[row, column] = total


@cuda.jit
def histogram(values, bins):
    own = cuda.shared.array(256, int32)
    own[cuda.threadIdx.x] = 0
    cuda.syncthreads()
    for index in range(cuda.grid(1), values.size, cuda.gridsize(1)):
        cuda.atomic.add(own, values[index], 1)
    cuda.syncthreads()
    cuda.atomic.add(bins, cuda.threadIdx.x, own[cuda.threadIdx.x])


@cuda.jit(device=True)
def escape_time(point):
    z = 0j
    for step in range(64):
        z = z * z + point
        if abs(z) > 2:
            return step
    return 64


@cuda.jit
def mandelbrot(values, out):
    index = cuda.grid(1)
    out[index] = escape_time(complex(values[index], values[-1 - index]))


@cuda.jit
def sliding_median(values, out):
    index, window = cuda.grid(1), cuda.local.array(9, float32)
    for filled in range(9):
        value, place = values[(index + filled) % values.size], filled
        while place > 0 and window[place - 1] > value:
            window[place] = window[place - 1]
            place -= 1
        window[place] = value
    out[index] = window[4]


@cuda.jit
def smooth(values, out):
    index, taps = cuda.grid(1), cuda.const.array_like(TAPS)
    out[index] = math.sin(values[index] * 1e6) * taps[index % 5]


@cuda.jit
def draw(states, out):
    index = cuda.grid(1)
    out[index] = random.xoroshiro128p_normal_float32(states, index)


def launch(kernel, grid, block, inputs, out):
    out = cuda.to_device(out)
    kernel[grid, block](*map(cuda.to_device, inputs), out)
    return out.copy_to_host()


def for_each_float(kernel):
    return launch(kernel, COUNT // 256, 256, [floats], np.zeros_like(floats))


def product(side=512):
    left, right = floats.reshape(-1, side, side)[:2]
    return launch(tiled_product, (side // TILE, side // TILE), (TILE, TILE), [left, right], np.zeros_like(left))


def drawn(count=1 << 16):
    states = generator.integers(1, 1 << 63, (count, 2), np.uint64).view(random.xoroshiro128p_dtype).ravel()
    return launch(draw, count // 256, 256, [states], np.zeros(count, np.float32))


def ufunc():
    @vectorize(["float32(float32, float32)"], target="cuda")
    def gaussian(x, width):
        return math.exp(-((x / width) ** 2))

    return gaussian(floats, np.float32(2))


def generalised_ufunc():
    @guvectorize(["void(float32[:], float32[:])"], "(n)->(n)", target="cuda")
    def running_sum(row, out):
        out[0] = row[0]
        for index in range(1, row.size):
            out[index] = out[index - 1] + row[index]

    return running_sum(floats.reshape(-1, 32))


def steps():
    yield "product", product
    yield "histogram", lambda: launch(histogram, 512, 256, [integers], np.zeros(256, np.int32))
    yield "device_function", lambda: for_each_float(mandelbrot)
    yield "local_array", lambda: for_each_float(sliding_median)
    yield "constant_array", lambda: for_each_float(smooth)
    yield "random", drawn
    yield "reduce", lambda: cuda.reduce(lambda a, b: a + b)(integers)
    yield "ufunc", ufunc
    yield "generalised_ufunc", generalised_ufunc


harness.run(steps)
