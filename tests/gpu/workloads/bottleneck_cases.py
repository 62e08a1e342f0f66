"""Loops with one common fault each, and their mended forms: bottleneck_cases.py CASE slow|mended [profile|once].

A comment marks the line at fault with the case's name. With "profile", it prints the split that torch.profiler's trace
gives. With "once", it takes one step, which fills the compilers' caches.
"""

import functools
import importlib
import sys
import time

import harness
import numpy as np

SECONDS = 5
# By a case's first word, what it imports before it waits for its turn on the GPU.
TORCH = ["torch", "torch._dynamo"]
IMPORTS = {
    "jax": ["jax"],
    "cupy": ["cupy", "cupyx"],
    "compiled": [*TORCH, "torch._inductor.compile_fx"],
    "transformers": [*TORCH, "transformers.models.gpt2.modeling_gpt2"],
}


def training_step(compiled=False):
    import torch

    layers = [layer for _ in range(8) for layer in (torch.nn.Linear(2048, 2048), torch.nn.GELU())]
    model = torch.nn.Sequential(*layers).cuda().bfloat16()
    optimizer, forward = torch.optim.AdamW(model.parameters(), fused=True), torch.compile(model) if compiled else model

    def step(batch):
        optimizer.zero_grad()
        forward(batch).square().mean().backward()
        optimizer.step()

    return torch, step, torch.randn(16384, 2048, device="cuda", dtype=torch.bfloat16)


class Samples:
    def __len__(self):
        return 1 << 20

    def __getitem__(self, index):
        return np.sort(np.random.default_rng(index).random(50_000))[:16]  # torch_loader


def torch_loader(slow):
    torch, step, batch = training_step()
    batches = iter(torch.utils.data.DataLoader(Samples(), 64, num_workers=0 if slow else 12, pin_memory=not slow))

    def loop():
        next(batches).cuda(non_blocking=not slow)
        step(batch)

    return loop


def jax_preparation(slow):
    import jax

    power, matrix = jax.jit(lambda it: jax.numpy.tanh(it @ it)), jax.numpy.ones((8192, 8192), "bfloat16")

    def loop():
        if slow:
            np.sort(np.random.default_rng().random(3_000_000))  # jax_preparation
        jax.block_until_ready([power(matrix) for _ in range(8)])

    return loop


def torch_item(slow):
    import torch

    tensors = [torch.randn(1 << 23, device="cuda") for _ in range(64)]

    def loop():
        for tensor in tensors:
            norm = tensor.norm()
            if slow:
                norm.item()  # torch_item

    return loop


def cupy_condition(slow):
    import cupy

    vector = cupy.ones(1 << 24, "float32")

    def loop():
        for _ in range(100):
            cupy.multiply(vector, 1, out=vector)
            if slow and vector[0] < 0:  # cupy_condition
                break

    return loop


def compiled_input(slow):
    torch, step, batch = training_step(compiled=True)
    on_host = batch.cpu() if slow else batch.cpu().pin_memory()

    def loop():
        on_device = on_host.to("cuda", non_blocking=not slow)  # compiled_input
        step(on_device)

    return loop


def cupy_result(slow):
    import cupy
    import cupyx

    matrix, pinned = cupy.ones((4096, 4096), "float32"), cupyx.empty_pinned((4096, 4096), "float32")

    def loop():
        (matrix @ matrix).get(out=None if slow else pinned)  # cupy_result

    return loop


def torch_empty_cache(slow):
    torch, step, batch = training_step()

    def loop():
        step(batch)
        if slow:
            torch.cuda.empty_cache()  # torch_empty_cache

    return loop


def transformers_training(_):
    import torch
    import transformers

    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=50304)).cuda().bfloat16()
    optimizer, tokens = torch.optim.AdamW(model.parameters(), fused=True), torch.randint(50304, (16, 1024)).cuda()

    def loop():
        optimizer.zero_grad()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()

    return loop


def several_streams(_):
    import torch

    streams, matrix = [torch.cuda.Stream() for _ in range(4)], torch.ones(4096, 4096, device="cuda").bfloat16()
    on_host = torch.empty(1 << 26, dtype=torch.uint8).pin_memory()

    def loop():
        with torch.cuda.stream(streams[0]):
            on_host.cuda(non_blocking=True)
        for stream in streams[1:] * 4:
            with torch.cuda.stream(stream):
                matrix @ matrix
        torch.cuda.synchronize()

    return loop


def repeat(loop, seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        loop()


def covered(events):
    """The seconds in which any of them runs."""
    total = end = 0
    for start, stop in sorted((event.start_ns(), event.end_ns()) for event in events):
        total, end = total + max(0, stop - max(start, end)), max(end, stop)
    return total / 1e9


def traced(set_up):
    """Runs the case under torch.profiler. Returns the profiler, and the seconds of the loop."""
    import torch

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        loop = set_up()
        loop()
        torch.cuda.synchronize()
        started = time.monotonic()
        repeat(loop, SECONDS)
        torch.cuda.synchronize()
        seconds = time.monotonic() - started
    return profiler, seconds


def print_split(profiler, loop_seconds):
    import torch

    # The profiler's own list of events is slow to build for this many.
    events = profiler.profiler.kineto_results.events()
    events = [event for event in events if event.device_type() == torch.autograd.DeviceType.CUDA]
    compute = covered(event for event in events if not event.name().startswith("Memcpy"))
    for name, seconds in {"compute": compute, "copies": covered(events) - compute, "loop": loop_seconds}.items():
        print("seconds", name, seconds)


if __name__ == "__main__":
    case, form, *option = sys.argv[1:]
    for module in IMPORTS.get(case.partition("_")[0], TORCH):
        importlib.import_module(module)
    set_up = functools.partial(globals()[case], form == "slow")
    with harness.turn_on_gpu():
        if option == ["profile"]:
            trace = traced(set_up)
        else:
            one_round = set_up()
            one_round()
            repeat(one_round, 0 if option else SECONDS)
    if option == ["profile"]:
        print_split(*trace)
