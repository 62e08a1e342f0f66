"""Kernels that torch.compile writes. Nothing is chosen by timing, so every run launches the same ones."""

import harness
import torch
from torch import nn
from torch._inductor import config
from torch.nn.attention.flex_attention import flex_attention

VOCABULARY, WIDTH = 2048, 512

config.deterministic = True
config.triton.autotune_pointwise = False
config.dynamic_scale_rblock = False
config.shape_padding = False
config.compile_threads = 1
# Compiling can itself launch kernels, so no run may skip it.
config.fx_graph_cache = False
torch._functorch.config.enable_autograd_cache = False


def training():
    torch.manual_seed(0)
    layers = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Dropout(0.1), nn.Linear(WIDTH, VOCABULARY)
    model = nn.Sequential(*layers).to("cuda", torch.bfloat16)
    batch = torch.randn(4096, WIDTH, device="cuda", dtype=torch.bfloat16)
    targets = torch.randint(VOCABULARY, (4096,), device="cuda")
    loss = torch.compile(lambda: nn.functional.cross_entropy(model(batch).float(), targets))()
    loss.backward()
    return loss, *(parameter.grad for parameter in model.parameters())


def reduce_overhead():
    """The first call warms up, the second records a CUDA graph, and the others replay it."""

    @torch.compile(mode="reduce-overhead")
    def advance(state, weights):
        return (nn.functional.rms_norm(state, (WIDTH,)) @ weights).softmax(1).cumsum(1) + state.sin()

    torch.manual_seed(0)
    state, weights = torch.randn(2, WIDTH, WIDTH, device="cuda")
    with torch.no_grad():
        for _ in range(5):
            state = advance(state, weights).clone()
    return state


def flexible_attention():
    def by_distance(score, batch, head, query, key):
        return score - (query - key).abs() / 64

    torch.manual_seed(0)
    query, key, value = (torch.randn(2, 8, 1024, 64, device="cuda", dtype=torch.bfloat16) for _ in range(3))
    return torch.compile(flex_attention)(query, key, value, by_distance)


harness.run(lambda: [(step.__name__, step) for step in (training, reduce_overhead, flexible_attention)])
