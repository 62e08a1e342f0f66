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


def language_model(**sizes):
    import torch
    import transformers

    with torch.device("cuda"):
        return torch, transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)).bfloat16()


def transformers_vocabulary(slow):
    torch, model = language_model(vocab_size=50257 if slow else 50304)
    optimizer, tokens = torch.optim.AdamW(model.parameters(), fused=True), torch.randint(50257, (16, 1024)).cuda()

    def loop():
        optimizer.zero_grad()
        model(tokens, labels=tokens).loss.backward()  # transformers_vocabulary
        optimizer.step()

    return loop


def transformers_training(_):
    return transformers_vocabulary(slow=False)


def transformers_tokenising(slow):
    torch, model = language_model(vocab_size=50304)
    text = " ".join(f"word{index % 977}" for index in range(400_000))

    def encode():
        ids = [sum(word.encode()) for word in text.split()]  # transformers_tokenising
        return torch.tensor(ids[: 32 * 1024]).view(32, 1024).cuda()

    encoded = encode()
    return torch.no_grad()(lambda: model(encode() if slow else encoded))


def jax_convergence(slow):
    import jax

    relax = jax.jit(lambda it: (0.5 * (jax.numpy.roll(it, 1, 0) + jax.numpy.roll(it, -1, 0)), it[0, 0]))
    field = jax.numpy.ones((8192, 8192), "float32")

    def loop():
        state = field
        for _ in range(200):
            state, residual = relax(state)
            if slow and float(residual) < 0:  # jax_convergence
                break
        state.block_until_ready()

    return loop


def torch_convolutions(slow):
    import torch

    torch.backends.cudnn.allow_tf32 = not slow
    layers = [torch.nn.Conv2d(256, 256, 3, stride=2, padding=1) for _ in range(3)]
    model, images = torch.nn.Sequential(*layers).cuda(), torch.randn(64, 256, 112, 112, device="cuda")

    def loop():
        with torch.no_grad():
            model(images)  # torch_convolutions
        torch.cuda.synchronize()

    return loop


def cupy_options(slow):
    import cupy

    source = "y = x; for (int k = 0; k < 100; k++) y = exp(-y * y) + log(y + 2) * x"
    price = cupy.ElementwiseKernel("T x", "T y", source, "price")
    # CuPy's default type is float64.
    values = cupy.linspace(0, 1, 1 << 24, dtype=None if slow else "float32")

    def loop():
        price(values)  # cupy_options
        cupy.cuda.get_current_stream().synchronize()

    return loop


def compiled_chain(slow):
    import torch

    def activation(x):
        return 0.5 * x * (1 + torch.tanh(0.8 * (x + 0.04 * x * x * x)))  # compiled_chain

    function, values = activation if slow else torch.compile(activation), torch.randn(1 << 27, device="cuda")

    def loop():
        for _ in range(20):
            function(values)
        torch.cuda.synchronize()

    return loop


def torch_graph(_):
    import torch

    layer = torch.nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True, device="cuda", dtype=torch.bfloat16)
    graph, tokens = torch.cuda.CUDAGraph(), torch.randn(32, 512, 1024, device="cuda", dtype=torch.bfloat16)
    with torch.no_grad():
        layer.eval()(tokens)
        with torch.cuda.graph(graph):
            layer(layer(layer(tokens)))
    # The graph holds only their addresses.
    return lambda _=(layer, tokens): (graph.replay(), torch.cuda.synchronize())


def jax_products(_):
    return jax_preparation(slow=False)


def cupy_transforms(_):
    import cupy

    signals = cupy.ones((4096, 16384), "complex64")
    return lambda: (cupy.fft.ifft(cupy.fft.fft(signals)), cupy.cuda.get_current_stream().synchronize())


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
