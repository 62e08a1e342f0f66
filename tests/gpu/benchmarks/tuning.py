"""The process whose autotuners `autotuners.py` asks for their choices."""

import functools
from collections.abc import Sequence

import harness
import torch
import triton
import triton.language as tl

from .remote import serve

CONFIGURATIONS = [
    triton.Config({"BLOCK": block}, num_warps=warps) for block, warps in ((128, 4), (512, 2), (1024, 4), (4096, 8))
]
LENGTHS = [2**14, 2**16, 2**18, 2**20, 2**22, 2**24]
# Batch, channels in and out, height and width, and the filter's size.
CONVOLUTIONS = [
    (batch, *layer)
    for batch in (4, 32)
    for layer in (
        (3, 64, 224, 7),
        (64, 64, 56, 3),
        (64, 256, 56, 1),
        (128, 128, 28, 3),
        (512, 512, 7, 3),
        (96, 192, 35, 5),
    )
]


@triton.autotune(CONFIGURATIONS, key=["length"])
@triton.jit
def polynomial(source, target, length, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(source + offsets, mask=offsets < length)
    total = x
    for power in range(2, 40):
        total = total * x + power
    tl.store(target + offsets, total, mask=offsets < length)


def prepare() -> None:
    """Compiles, and launches nothing."""
    values = torch.empty(16, device="cuda")
    polynomial.warmup(values, values, LENGTHS[0], grid=(1,))


def tune_triton(length: int) -> tuple[int, list[float]]:
    """The index of the configuration that it chose, and the median milliseconds that it measured for each."""
    values = torch.rand(length, device="cuda")
    polynomial[lambda meta: (triton.cdiv(length, meta["BLOCK"]),)](values, torch.empty_like(values), length)
    medians = [polynomial.configs_timings[configuration][0] for configuration in CONFIGURATIONS]
    return CONFIGURATIONS.index(polynomial.best_config), medians


def convolution(batch: int, channels: int, filters: int, side: int, size: int):
    images = torch.rand(batch, channels, side, side, device="cuda", dtype=torch.float16)
    weights = torch.rand(filters, channels, size, size, device="cuda", dtype=torch.float16)
    return functools.partial(torch.nn.functional.conv2d, images, weights, padding=size // 2)


def tune() -> dict[str, Sequence[object]]:
    torch.backends.cudnn.benchmark = True
    choices, times = zip(*map(tune_triton, LENGTHS))
    convolutions = [convolution(*sizes) for sizes in CONVOLUTIONS]
    for convolve in convolutions:
        convolve()
    # cuDNN's choice shows only in the kernels that it then launches. A sleep kernel separates the convolutions.
    with harness.kernels_traced() as kernels:
        for convolve in convolutions:
            convolve()
            torch.cuda._sleep(1)
    names = [event["name"] for event in sorted(kernels, key=lambda event: event["ts"])]
    grouped = "".join("\n" if "spin_kernel" in name else f"{name};" for name in names)
    return {"triton": choices, "triton_times": times, "cudnn": grouped.splitlines()}


if __name__ == "__main__":
    serve(prepare, tune)
