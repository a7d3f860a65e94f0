"""Train a small complex network on a measured radio power amplifier.

An amplifier distorts a signal according to its recent envelope, and it is phase-equivariant: turn
the input's phase and the output turns with it. The network has that built in. Its complex filters
have no bias, and everything nonlinear sees only magnitudes.
"""

from __future__ import annotations

import argparse

import torch
from torch import Tensor, nn
from tqdm import trange

import pairnn
import pairnn.nn as pnn

STEPS, BATCH, WINDOW, LEARNING_RATE = 3000, 8, 512, 0.02


class Amplifier(nn.Module):
    """Maps I/Q samples `(N, 1, L, 2)` to the amplifier's output, looking 16 samples ahead."""

    def __init__(self, filters: int = 10, hidden: int = 32) -> None:
        super().__init__()
        # Each filter looks half its length ahead: 10 + 6 on one path, and 16 on the other.
        self.analyse = pnn.Conv1d(1, filters, 21, padding="same", bias=False)
        self.gains = nn.Sequential(
            nn.Linear(filters, hidden), nn.GELU(), nn.Linear(hidden, 2 * filters)
        )
        self.combine = pnn.Conv1d(filters, 1, 13, padding="same", bias=False)
        self.linear = pnn.Conv1d(1, 1, 33, padding="same", bias=False)

    def forward(self, x: Tensor) -> Tensor:
        bands = self.analyse(x)  # (N, filters, L, 2)
        envelopes = pairnn.abs(bands)  # (N, filters, L), real
        gains = pairnn.from_channels(self.gains(envelopes.mT).mT)  # (N, filters, L, 2)
        return self.combine(pairnn.mul(gains, bands)) + self.linear(x)


def train(model: nn.Module, x: Tensor, y: Tensor, steps: int) -> None:
    """Fit random windows of one long recording, with a stock optimizer and schedule."""
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=steps)
    # A window's edges lack the samples that caused them, as a recording's do. Weighting them down
    # to about their share of a recording teaches the filters not to ring there.
    weights = torch.ones(WINDOW)
    weights[:16] = weights[-16:] = 0.03
    power = pairnn.abs_square(y).mean()
    progress = trange(steps, desc="training", unit="step")
    for step in progress:
        windows = torch.randint(len(x) - WINDOW, (BATCH, 1, 1)) + torch.arange(WINDOW)
        output, target = model(x[windows]), y[windows]
        loss = (weights * pnn.functional.mse_loss(output, target, reduction="none")).mean()
        optimizer.zero_grad()
        loss.log().backward()  # in decibels, gradients keep their size as the error falls
        optimizer.step()
        schedule.step()
        if step % 50 == 0:
            progress.set_postfix_str(f"NMSE {10 * (loss / power).log10().item():.1f} dB")


@torch.no_grad()
def score(model: nn.Module, split: str) -> float:
    """NMSE = 10 log10(sum |error|^2 / sum |target|^2) over a whole split, with zero history."""
    x, y = pairnn.data.amplifier(split)
    error = model(x[None, None])[0, 0] - y
    return 10 * (pairnn.abs_square(error).sum() / pairnn.abs_square(y).sum()).log10().item()


def run(args: argparse.Namespace) -> int:
    torch.manual_seed(args.seed)
    x, y = pairnn.data.amplifier("train")
    print(f"{len(x):,} measured samples of a 3.5 GHz power amplifier (OpenDPD, Apache-2.0)")

    gain = pnn.Scale(
        1, init=pairnn.to_complex(pairnn.div(pairnn.vdot(x, y), pairnn.vdot(x, x))).item()
    )
    print(f"a plain complex gain scores {score(gain, 'test'):.2f} dB on the test split")

    model = Amplifier()
    train(model, x, y, args.steps)
    parameters = sum(p.numel() for p in model.parameters())
    print(f"validation NMSE: {score(model, 'validation'):.2f} dB")
    print(f"test NMSE: {score(model, 'test'):.2f} dB, {parameters} parameters")
    return 0


def configure(parser: argparse.ArgumentParser) -> None:
    def count(text: str) -> int:
        if int(text) < 10:
            raise argparse.ArgumentTypeError(f"must be at least 10, but got {text}")
        return int(text)

    parser.add_argument("--steps", type=count, default=STEPS, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
