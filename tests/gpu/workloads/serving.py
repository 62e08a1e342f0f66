"""Imitates how vLLM uses the GPU. It is not vLLM.

Spawned workers each decode with a paged cache. A step replays one CUDA graph for each stretch between two attentions,
which run eagerly. Each batch size has its own graphs, all in one memory pool, and a batch is padded to the next size.
"""

import harness
import torch
import triton
import triton.language as tl
from torch.nn import functional

WORKERS, LAYERS, HEADS, HEAD, VOCABULARY = 2, 2, 8, 64, 4096
WIDTH, PAGE, PAGES = HEADS * HEAD, 16, 8
GRAPH_SIZES = (16, 4, 1)
# How many requests each step serves.
BATCHES = (1, 3, 4, 11, 16, 9, 2, 1)


@triton.jit
def paged_attention(qkv, cache, tables, lengths, out, HEAD: tl.constexpr, PAGE: tl.constexpr, PAGES: tl.constexpr):
    request, width = tl.program_id(0), tl.num_programs(1) * HEAD
    column, row = tl.program_id(1) * HEAD + tl.arange(0, HEAD), tl.arange(0, PAGE)
    query, length = tl.load(qkv + request * 3 * width + column).to(tl.float32), tl.load(lengths + request)
    total, weight = tl.zeros((HEAD,), tl.float32), 0.0
    for start in range(0, length, PAGE):
        slots = tl.load(tables + request * PAGES + start // PAGE) * PAGE + row
        keys = cache + slots[:, None] * 2 * width + column
        weights = tl.where(start + row < length, tl.exp(tl.sum(tl.load(keys) * query, 1) / HEAD), 0)
        total += tl.sum(weights[:, None] * tl.load(keys + width), 0)
        weight += tl.sum(weights, 0)
    tl.store(out + request * width + column, total / weight)


def random(*shape, scale=1.0):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16) * scale


def normalised(x):
    return functional.rms_norm(x, (WIDTH,))


class Model:
    def __init__(self):
        requests, scale = max(GRAPH_SIZES), WIDTH**-0.5
        self.embedding = random(VOCABULARY, WIDTH)
        self.to_qkv, self.up = random(2, LAYERS, WIDTH, 3 * WIDTH, scale=scale)
        self.down = random(LAYERS, 3 * WIDTH, WIDTH, scale=scale)
        self.cache = random(LAYERS, requests * PAGES * PAGE, 2 * WIDTH)
        self.tables = torch.randperm(requests * PAGES, device="cuda").view(requests, PAGES)
        self.lengths = torch.randint(1, PAGES * PAGE - len(BATCHES), (requests,), device="cuda")
        # The graphs read and write these in place.
        self.tokens = torch.randint(VOCABULARY, (requests,), device="cuda")
        self.hidden, self.attended = random(2, requests, WIDTH)
        self.qkv, self.logits = random(requests, 3 * WIDTH), random(requests, VOCABULARY)

    def stretch(self, layer, size):
        """All that lies between the attention of the layer before and this one's."""
        hidden = self.hidden[:size]
        if layer == 0:
            hidden.copy_(self.embedding[self.tokens[:size]])
        else:
            hidden += self.attended[:size]
            hidden += functional.silu(normalised(hidden) @ self.up[layer - 1]) @ self.down[layer - 1]
        if layer < LAYERS:
            torch.mm(normalised(hidden), self.to_qkv[layer], out=self.qkv[:size])
        else:
            torch.mm(normalised(hidden), self.embedding.T, out=self.logits[:size])

    def attend(self, layer, batch):
        last = self.lengths[:batch, None] - 1
        slots = self.tables[:batch].gather(1, last // PAGE) * PAGE + last % PAGE
        self.cache[layer, slots[:, 0]] = self.qkv[:batch, WIDTH:]
        arrays = self.qkv, self.cache[layer], self.tables, self.lengths, self.attended
        paged_attention[(batch, HEADS)](*arrays, HEAD, PAGE, PAGES)


def capture(model):
    graphs, pool = {}, torch.cuda.graph_pool_handle()
    for size in GRAPH_SIZES:
        for layer in range(LAYERS + 1):
            model.stretch(layer, size)
            graphs[layer, size] = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graphs[layer, size], pool):
                model.stretch(layer, size)
    return graphs


def serve(worker):
    torch.manual_seed(worker)
    model = Model()
    graphs = capture(model)
    for batch in BATCHES:
        size = min(size for size in GRAPH_SIZES if size >= batch)
        for layer in range(LAYERS):
            graphs[layer, size].replay()
            model.attend(layer, batch)
        graphs[LAYERS, size].replay()
        scores, candidates = (model.logits[:batch].float() / WIDTH).topk(20)
        chosen = (scores.softmax(1) / torch.empty_like(scores).exponential_()).argmax(1, keepdim=True)
        model.tokens[:batch] = candidates.gather(1, chosen)[:, 0]
        model.lengths[:batch] += 1
    return model.tokens, model.logits, model.cache


def work(worker):
    harness.run(lambda: [(f"worker_{worker}", lambda: serve(worker))])


if __name__ == "__main__":
    harness.spawn(work, WORKERS)
