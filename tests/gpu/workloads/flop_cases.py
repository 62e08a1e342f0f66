"""Operations whose FLOPs are known. For each library call with a formula, it prints the operation and that count.

No two of those calls have the same kind and type, so each has kernels of its own.
"""

import harness
import torch
import triton
import triton.language as tl
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel


def random(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, device="cuda").to(dtype)


def expect(operation, flops, output):
    harness.say("formula", operation.replace(" ", "_"), flops)
    return output


@triton.jit
def tiled_product(left, right, out, depth, TILE: tl.constexpr, IS_INTEGER: tl.constexpr):
    row, column = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None], tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.int32 if IS_INTEGER else tl.float32)
    for start in range(0, depth, 64):
        inner = start + tl.arange(0, 64)
        a, b = tl.load(left + row * depth + inner[None, :]), tl.load(right + column * depth + inner[:, None])
        total = tl.dot(a, b, total, out_dtype=total.dtype)
    tl.store(out + row * TILE + column, total.to(tl.float32))


def open_product(dtype, tile):
    """A tile of 32 gives a warp's products, and one of 128 a warpgroup's."""
    out = torch.empty(4096, tile, device="cuda")
    factors = random(4096, 512, dtype=dtype), random(tile, 512, dtype=dtype)
    tiled_product[(4096 // tile,)](*factors, out, 512, TILE=tile, IS_INTEGER=dtype == torch.int8, num_stages=2)
    return out


def elementwise(dtype):
    x = random(1_000_003, dtype=dtype)
    return functional.gelu(x * x + x), functional.layer_norm(x[:1_000_000].view(-1, 1000), (1000,)), x.softmax(0)


def product(name, dtype, rows, columns, depth):
    out = functional.linear(random(rows, depth, dtype=dtype), random(columns, depth, dtype=dtype))
    return expect(f"gemm {name}", (8 if dtype.is_complex else 2) * rows * columns * depth, out)


def with_bias():
    out = functional.linear(*(random(*it, dtype=torch.float16) for it in [(2048, 512), (4096, 512), (4096,)]))
    return expect("gemm fp16", 2 * 2048 * 4096 * 512, out)


def scaled():
    (a, b), one = (random(4096, 1024, dtype=torch.float8_e4m3fn) for _ in "ab"), torch.ones((), device="cuda")
    return expect("gemm fp8", 2 * 4096 * 4096 * 1024, torch._scaled_mm(a, b.T, one, one, out_dtype=torch.bfloat16))


def convolution():
    image, weight = (random(*it).requires_grad_() for it in [(32, 64, 56, 56), (128, 32, 3, 3)])
    out = functional.conv2d(image, weight, stride=2, padding=1, groups=2)
    out.backward(out.detach())
    for kind in "conv", "conv_dgrad", "conv_wgrad":
        expect(f"{kind} bf16", 2 * out.numel() * 32 * 9, None)
    return out


def attention(backend, length=1024, width=64, dtype=torch.bfloat16):
    """It is causal, and so is judged against Nsight Compute."""
    inputs = [random(8, 16, length, width, dtype=dtype).requires_grad_() for _ in "qkv"]
    with sdpa_kernel(backend):
        out = functional.scaled_dot_product_attention(*inputs, is_causal=True)
    out.backward(out.detach())
    return out


def decoding():
    """One query for each head, with four heads for each head of keys."""
    queries, cache = random(32, 32, 1, 128, dtype=torch.float16), random(32, 8, 2100, 128, dtype=torch.float16)
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return functional.scaled_dot_product_attention(queries, cache, cache, enable_gqa=True)


def steps():
    torch.manual_seed(0)
    torch.cuda.init()
    torch.cuda.profiler.start()
    for dtype in torch.float16, torch.bfloat16, torch.float32, torch.float8_e4m3fn, torch.int8:
        for tile in 32, 128:
            yield f"open_{dtype}_{tile}", lambda dtype=dtype, tile=tile: open_product(dtype, tile)
    for dtype in torch.float16, torch.float32, torch.float64:
        yield f"elementwise_{dtype}", lambda dtype=dtype: elementwise(dtype)
    yield "unaligned", lambda: product("bf16", torch.bfloat16, 1000, 50257, 1024)
    yield "plain_cores", lambda: product("fp32", torch.float32, 1000, 2000, 500)
    yield "split", lambda: product("fp64", torch.float64, 64, 64, 65536)
    yield "complex", lambda: torch.view_as_real(product("complex64", torch.complex64, 300, 400, 500))
    yield "with_bias", with_bias
    yield "scaled", scaled
    yield "convolution", convolution
    yield "flash", lambda: attention(SDPBackend.FLASH_ATTENTION)
    yield "cudnn", lambda: attention(SDPBackend.CUDNN_ATTENTION)
    # These fill only parts of their tiles. Their type keeps them apart from the one above.
    yield "cudnn_short", lambda: attention(SDPBackend.CUDNN_ATTENTION, 150, 96, torch.float16)
    yield "cudnn_decoding", decoding


if __name__ == "__main__":
    harness.run(steps)
