"""Triton and Gluon kernels with Hopper's bulk tensor copies, and with warps that have different jobs."""

import harness
import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.tools.tensor_descriptor import TensorDescriptor

SIDE, TILE, DEPTH = 2048, 128, tl.constexpr(64)


@triton.jit
def described_matmul(left, right, out, side, HEIGHT: tl.constexpr, WIDTH: tl.constexpr, SPECIALISED: tl.constexpr):
    row, column = tl.program_id(0) * HEIGHT, tl.program_id(1) * WIDTH
    total = tl.zeros((HEIGHT, WIDTH), tl.float32)
    for step in tl.range(side // DEPTH, warp_specialize=SPECIALISED):
        total = tl.dot(left.load([row, step * DEPTH]), right.load([column, step * DEPTH]).T, total)
    out.store([row, column], total.to(tl.float16))


@triton.jit
def specialised_matmul(left, right, out, side, HEIGHT: tl.constexpr, WIDTH: tl.constexpr):
    """Triton splits it into warps that copy and warps that multiply, but only with descriptors made on the GPU."""
    left = tl.make_tensor_descriptor(left, [side, side], [side, 1], [HEIGHT, DEPTH])
    right = tl.make_tensor_descriptor(right, [side, side], [side, 1], [WIDTH, DEPTH])
    out = tl.make_tensor_descriptor(out, [side, side], [side, 1], [HEIGHT, WIDTH])
    described_matmul(left, right, out, side, HEIGHT, WIDTH, True)


@triton.jit
def self_described_sum(values, sums, side, TILE: tl.constexpr):
    """Makes its descriptors on the GPU, and adds tiles up with the copy engine's reduction."""
    source = tl.make_tensor_descriptor(values, [side, side], [side, 1], [TILE, TILE])
    target = tl.make_tensor_descriptor(sums, [TILE, side], [side, 1], [TILE, TILE])
    row, column = tl.program_id(0) * TILE, tl.program_id(1) * TILE
    target.atomic_add([0, column], source.load([row, column]) * 3)


@gluon.jit
def scale_part(values, out, part: gl.constexpr, BLOCK: gl.constexpr):
    index = gl.arange(0, BLOCK, gl.BlockedLayout([4], [32], [gl.num_warps()], [0]))
    index += (gl.program_id(0) * 3 + part) * BLOCK
    gl.store(out + index, gl.exp(gl.load(values + index)) * (part + 1))


@gluon.jit
def partitioned_scale(values, out, BLOCK: gl.constexpr):
    """Each partition has its own number of registers, and the workers find their code by an indirect branch."""
    gl.warp_specialize(
        [
            (scale_part, (values, out, 0, BLOCK)),
            (scale_part, (values, out, 1, BLOCK)),
            (scale_part, (values, out, 2, BLOCK)),
        ],
        [4, 1],
        [24, 48],
    )


def matmul(width=TILE, warps=8):
    left, right = torch.randn(2, SIDE, SIDE, device="cuda", dtype=torch.float16)
    out = torch.empty_like(left)
    blocks = (left, [TILE, DEPTH.value]), (right, [width, DEPTH.value]), (out, [TILE, width])
    descriptors = [TensorDescriptor.from_tensor(*block) for block in blocks]
    grid = SIDE // TILE, SIDE // width
    described_matmul[grid](*descriptors, SIDE, TILE, width, False, num_warps=warps, num_stages=3)
    return out


def specialised(width=256):
    left, right = torch.randn(2, SIDE, SIDE, device="cuda", dtype=torch.float16)
    out = torch.empty_like(left)
    specialised_matmul[(SIDE // TILE, SIDE // width)](left, right, out, SIDE, TILE, width, num_warps=4, num_stages=2)
    return out


def tile_sum():
    values = torch.randint(1000, (SIDE, SIDE), device="cuda", dtype=torch.int32)
    sums = torch.zeros(64, SIDE, device="cuda", dtype=torch.int32)
    self_described_sum[(SIDE // 64, SIDE // 64)](values, sums, SIDE, 64)
    return sums


def partitions(blocks=2048, block=1024):
    values = torch.randn(blocks * 3 * block, device="cuda")
    out = torch.empty_like(values)
    partitioned_scale[(blocks,)](values, out, block, num_warps=4, maxnreg=64)
    return out


def steps():
    torch.manual_seed(0)
    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, device="cuda", dtype=torch.int8))
    yield "host_descriptors", matmul
    yield "device_descriptors", tile_sum
    # Its sums alone would take more registers than a thread can have.
    yield "no_spare_register", lambda: matmul(width=256, warps=4)
    yield "partitions", partitions
    yield "specialised_warps", specialised


harness.run(steps)
