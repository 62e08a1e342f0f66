"""The programs that are measured. Each function sets one up, and returns its step. All steps of a load are alike."""

import functools
import time
from collections.abc import Callable
from ctypes import c_uint, c_void_p

import torch
from torch.nn import functional

from .driver import Kernel

Step = Callable[[], object]

LONG_SECONDS = 0.05


def encoder(layers: int) -> torch.nn.Module:
    layer = torch.nn.TransformerEncoderLayer(512, 8, dropout=0.0, batch_first=True)
    return torch.nn.TransformerEncoder(layer, layers).cuda().bfloat16()


def random(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def eager() -> Step:
    """Bound by launches."""
    x = torch.ones(1024, device="cuda")

    def step() -> None:
        for _ in range(100):
            x.add_(1).sin_()

    return step


def medium() -> Step:
    """Kernels of 5 to 30 us, which fill the GPU a few times at most."""
    x, y = random(4096, 1024), torch.randn(4096, 512, device="cuda")

    def step() -> None:
        for _ in range(20):
            functional.gelu(x).T.contiguous()
            functional.layer_norm(y, [512]).softmax(1).add_(y)

    return step


def replayed(forward: Step) -> Step:
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        forward()
        with torch.cuda.graph(graph):
            forward()

    # The graph does not keep the memory that it uses alive.
    def step(_: object = forward) -> None:
        graph.replay()

    return step


def ungraphed() -> Step:
    """A small model's forward pass, with NVIDIA's kernels of a few microseconds among the others."""
    model, x = encoder(12), random(8, 16, 512)
    return torch.no_grad()(lambda: x.copy_(model(x)))


def decode() -> Step:
    return replayed(ungraphed())


def tokens() -> Step:
    """One token for each of four sequences, through eight layers of a language model, replayed as a graph."""
    shapes, width = ((6144, 2048), (2048, 2048), (11008, 2048), (2048, 5504)), 2048
    x, cache = random(4, width), random(4, 16, 512, 128)
    layers = [[random(*shape) / 60 for shape in shapes] for _ in range(8)]

    def forward() -> None:
        y = x
        for project, out, up, down in layers:
            query = (functional.rms_norm(y, [width]) @ project.T)[:, :width].reshape(4, 16, 1, 128)
            y = y + functional.scaled_dot_product_attention(query, cache, cache).reshape(4, width) @ out.T
            gate, value = (functional.rms_norm(y, [width]) @ up.T).chunk(2, dim=-1)
            y = y + (functional.silu(gate) * value) @ down.T

    return replayed(forward)


def training() -> Step:
    model, x = encoder(6), random(64, 512, 512)
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def step() -> None:
        optimiser.zero_grad()
        model(x).float().square().mean().backward()
        optimiser.step()

    return step


def gated_block(x: torch.Tensor, up: torch.Tensor, down: torch.Tensor) -> torch.Tensor:
    gate, value = (functional.layer_norm(x, x.shape[-1:]) @ up).chunk(2, dim=-1)
    return x + (functional.silu(gate) * value) @ down


def compiled() -> Step:
    """Forward and backward through eight blocks, whose one function is compiled to Triton's kernels."""
    block, x = torch.compile(gated_block, fullgraph=True), random(16384, 512).requires_grad_()
    weights = [(random(*shape) / 50).requires_grad_() for _ in range(8) for shape in ((512, 4096), (2048, 512))]

    def step() -> None:
        y = x
        for up, down in zip(weights[::2], weights[1::2]):
            y = block(y, up, down)
        torch.autograd.grad(y.float().square().mean(), [x, *weights])

    return step


def long_kernel(blocks_per_sm: int) -> Step:
    """One launch of 50 ms, which has 256 tiles for each SM however many blocks share them."""
    sms, words, threads, few_turns = torch.cuda.get_device_properties(0).multi_processor_count, 1 << 22, 256, 400
    tiles = 256 * sms
    source, result = torch.rand(words, device="cuda"), torch.empty(tiles * threads, device="cuda")

    def launch(kernel: Kernel, turns: int) -> None:
        buffers = c_void_p(source.data_ptr()), c_void_p(result.data_ptr())
        kernel.launch(blocks_per_sm * sms, threads, *buffers, c_uint(words), c_uint(tiles), c_uint(turns))

    def seconds(kernel: Kernel) -> float:
        start = time.monotonic()
        launch(kernel, few_turns)
        torch.cuda.synchronize()
        return time.monotonic() - start

    # Some of these may be sampled, or find the clocks still low.
    shortest = min(map(seconds, [Kernel("calibration")] * 20))
    return functools.partial(launch, Kernel("long_kernel"), int(few_turns * min(50, LONG_SECONDS / shortest)))


def growing(longest: int = 7000) -> Step:
    """Its step is a whole generation of a few seconds, with attention over a context that grows at each token."""
    cache, query = random(longest, 128, 128), random(128, 128)
    # Tensors of every size would fill the allocator's cache.
    products, scores = torch.empty_like(cache), random(longest, 128)

    def step() -> None:
        for length in range(1, longest + 1):
            torch.mul(cache[:length], query, out=products[:length])
            torch.sum(products[:length], dim=2, out=scores[:length])
            weights = scores[:length].T.softmax(1).T
            torch.mul(cache[:length], weights[:, :, None], out=products[:length])
            products[:length].sum(0)
            torch.cuda.synchronize()

    return step


LOADS: dict[str, Callable[[], Step]] = {
    **{load.__name__: load for load in (eager, medium, ungraphed, decode, tokens, training, compiled, growing)},
    "many_blocks": functools.partial(long_kernel, 256),
    "persistent": functools.partial(long_kernel, 4),
}
