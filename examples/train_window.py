"""Logs a training loop's own occupancy and coalescence beside its loss.

pip install ./python-ext
warpmeter run -- python3 examples/train_window.py
"""

import torch
import warpmeter
from torch import nn


def percent(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.1%}"


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    inputs = torch.randn(8192, 512, device=device)
    targets = inputs.roll(1, dims=1).sin()
    model = nn.Sequential(nn.Linear(512, 2048), nn.GELU(), nn.LayerNorm(2048), nn.Linear(2048, 512)).to(device)
    optimiser = torch.optim.AdamW(model.parameters())

    for epoch in range(1, 6):
        with warpmeter.window() as window:
            for _ in range(200):
                loss = nn.functional.mse_loss(model(inputs), targets)
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
            # Reading the loss waits for the GPU, so the window's time holds all of the epoch.
            line = f"epoch {epoch}: loss {loss.item():.4f}"
        if process := window.process:
            line += f", occupancy {percent(process.occupancy)}, coalescence {percent(process.coalescence)}"
            line += f" (in {percent(process.coverage)} of the GPU time)"
        print(line, flush=True)


if __name__ == "__main__":
    main()
