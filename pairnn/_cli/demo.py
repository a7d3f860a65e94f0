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

STEPS, BATCH, WINDOW, LEARNING_RATE = 2000, 8, 256, 0.02
LEVEL = 0.316  # the recordings' RMS magnitude


class Amplifier(nn.Module):
    """Maps I/Q samples `(N, 1, L, 2)` to the amplifier's output, looking 16 samples ahead."""

    def __init__(self, bands: int = 8, hidden: int = 24) -> None:
        super().__init__()
        # The linear response, with room for an echo: 56 samples back and 16 ahead.
        self.pad = pnn.ZeroPad1d((56, 16))
        self.linear = pnn.Conv1d(1, 1, 73, bias=False)
        # The distortion: a bank of filters, each with a complex gain that the envelopes set.
        self.analyse = pnn.Conv1d(1, bands, 9, padding="same", bias=False)
        self.gains = nn.Sequential(
            *(nn.Conv1d(bands, hidden, 1), nn.GELU()),
            *(nn.Conv1d(hidden, hidden, 1), nn.GELU()),
            nn.Conv1d(hidden, 2 * bands, 1),
        )
        self.combine = pnn.Conv1d(bands, 1, 13, padding="same", bias=False)

        with torch.no_grad():  # start near a plain wire, with each band a different delay
            pnn.init.zeros_(self.linear.weight)[0, 0, 56, 0] = 1
            self.analyse.weight.mul_(0.2)[range(bands), 0, range(bands), 0] += 1
            self.combine.weight.mul_(0.1)

    def forward(self, x: Tensor) -> Tensor:
        bands = self.analyse(x)  # (N, bands, L, 2)
        envelopes = pairnn.abs(bands) / LEVEL - 1  # (N, bands, L), real
        gains = pairnn.from_channels(self.gains(envelopes))  # (N, bands, L, 2)
        return self.linear(self.pad(x)) + self.combine(pairnn.mul(gains, bands))


def train(model: nn.Module, x: Tensor, y: Tensor, steps: int) -> None:
    """Fit random windows of one long recording, with a stock optimizer and schedule."""
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(10 * (step + 1), steps - step) / steps
    )
    # A window's edges lack the samples that caused them, as a recording's do. A small weight
    # teaches the filters not to ring there, without letting the edges rule the fit.
    weights = torch.ones(WINDOW)
    weights[:32] = weights[-16:] = 0.02
    power = weights.mean() * pairnn.abs_square(y).mean()
    progress = trange(steps, desc="training", unit="step")
    for step in progress:
        windows = torch.randint(len(x) - WINDOW, (BATCH, 1, 1)) + torch.arange(WINDOW)
        errors = pairnn.abs_square(model(x[windows]) - y[windows])
        loss = ((weights * errors).mean() / power).log10()  # so gradients keep their size
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 50 == 0:
            progress.set_postfix_str(f"NMSE {10 * loss.item():.1f} dB")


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

    best_fit = pairnn.div(pairnn.vdot(x, y), pairnn.vdot(x, x))
    gain = pnn.Scale(1, init=pairnn.to_complex(best_fit).item())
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
