"""Trains a small transformer language model on text that it makes up: sums such as "417+86=503;".

warpmeter run -- python3 examples/train.py
warpmeter run -- python3 examples/train.py --fresh-text     # with a fault, for warpmeter to find
"""

import argparse
import itertools
import random
import time

import torch
from torch import nn
from torch.nn import functional

ALPHABET = "0123456789+=;"
CONTEXT, WIDTH, HEADS, LAYERS = 256, 512, 8, 4


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_in = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.attention_out = nn.Linear(WIDTH, WIDTH)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        query, key, value = self.attention_in(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.attention_out(attended.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


class LanguageModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.characters = nn.Embedding(len(ALPHABET), WIDTH)
        self.positions = nn.Parameter(torch.randn(CONTEXT, WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, len(ALPHABET)))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.blocks(self.characters(tokens) + self.positions))


def make_text(sums: int) -> torch.Tensor:
    pairs = ((random.randrange(1000), random.randrange(1000)) for _ in range(sums))
    return torch.tensor([ALPHABET.index(character) for a, b in pairs for character in f"{a}+{b}={a + b};"])


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small transformer language model.")
    parser.add_argument("--seconds", type=float, default=10, help="train for this long (default: %(default)s)")
    parser.add_argument("--steps", type=int, help="train for this many steps instead")
    parser.add_argument("--batch", type=int, default=128, help="sequences in a step (default: %(default)s)")
    parser.add_argument("--fresh-text", action="store_true", help="make new text for each step, while the GPU waits")
    options = parser.parse_args()

    random.seed(0)
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    windows = make_text(50_000).to(device).unfold(0, CONTEXT + 1, 1)
    model = LanguageModel().to(device)
    optimiser = torch.optim.AdamW(model.parameters(), lr=3e-4)

    start = time.monotonic()
    for step in itertools.count(1):
        if options.fresh_text:
            windows = make_text(8_000).to(device).unfold(0, CONTEXT + 1, 1)
        batch = windows[torch.randint(len(windows), (options.batch,), device=device)]
        with torch.autocast(device, torch.bfloat16):
            loss = functional.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()

        seconds = time.monotonic() - start
        done = seconds >= options.seconds if options.steps is None else step >= options.steps
        if done or step % 100 == 1:
            print(f"step {step}: loss {loss.item():.3f} after {seconds:.1f} s", flush=True)
        if done:
            break


if __name__ == "__main__":
    main()
