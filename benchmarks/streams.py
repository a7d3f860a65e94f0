"""What streaming costs: a hop beside the authors' own streams, and long chunks beside offline.

Run it as `python -m benchmarks.streams`. It prints the table of docs/guides/streaming.md. GTCRN is
not on PyPI; to include it, give `--gtcrn` a checkout of github.com/Xiaobin-Rong/gtcrn.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional as F

import pairnn
import pairnn.nn as pnn
from pairnn.streaming import Stream


class Ours:
    """Each call gives the output for the next chunk."""

    def __init__(self, stream):
        self.stream, self.state = stream, stream.initial_state()

    def __call__(self, chunk):
        output, self.state = self.stream(chunk, self.state)
        return output


def same(actual, expected):
    if not (actual - expected).norm() < 1e-3 * expected.norm():
        raise SystemExit("The two entries compute different things.")


def in_turn(ours, theirs, signal, size, axis):
    """Both entries as steps on one chunk, once they have given the same output for `signal`."""
    chunks = [chunk.contiguous() for chunk in signal.split(size, axis)]
    same(*[torch.cat([entry(chunk) for chunk in chunks], axis) for entry in (ours, theirs)])
    return lambda: ours(chunks[-1]), lambda: theirs(chunks[-1])


def gtcrn(folder):
    sys.path.insert(0, str(folder / "stream"))
    from gtcrn import GTCRN
    from gtcrn_stream import StreamGTCRN
    from modules.convert import convert_to_stream

    model, theirs, signal = GTCRN().eval(), StreamGTCRN().eval(), torch.randn(1, 257, 16, 2)
    convert_to_stream(theirs, model)
    caches = [torch.zeros(n) for n in ((2, 1, 16, 16, 33), (2, 3, 1, 1, 16), (2, 1, 33, 16))]

    def step(chunk):
        output, *caches[:] = theirs(chunk, *caches)
        return output

    return in_turn(Ours(Stream(model, signal, dim=2)), step, signal, 1, 2)


def demucs():
    """Its authors' stream only comes close to the model, so ours is held to the model itself."""
    from denoiser.demucs import Demucs, DemucsStreamer

    model, signal = Demucs(hidden=48, normalize=False).eval(), torch.randn(1, 1, 2048)
    ours, theirs = Ours(Stream(model, signal)), DemucsStreamer(model)
    chunks, latency = signal.repeat(1, 1, 2).split(ours.stream.hop, 2), ours.stream.latency
    actual = torch.cat([ours(chunk) for chunk in chunks], 2)[..., latency:]
    same(actual[..., :2048], model(torch.cat(chunks, 2))[..., :2048])
    theirs.feed(signal[0])
    return lambda: ours(chunks[0]), lambda: theirs.feed(chunks[0][0])


class Dilated(nn.Module):
    """Eight causal convolutions and a GRU. With `state`, it is its own hand-written stream."""

    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(pnn.Conv1d(32, 32, 3, dilation=2**i) for i in range(8))
        self.gru = pnn.GRU(32, 32, batch_first=True)

    def forward(self, x, state=None):
        for i, conv in enumerate(self.convs):
            if state is None:
                padded = F.pad(x, (0, 0, 2 * 2**i, 0))
            else:
                padded = torch.cat((state[i], x), 2)
                state[i] = padded[:, :, x.shape[2] :]
            x = x + conv(padded).relu()
        y, hidden = self.gru(x.transpose(1, 2), state and state[-1])
        if state is not None:
            state[-1] = hidden
        return y.transpose(1, 2)


def dilated():
    model, signal = Dilated().eval(), pairnn.randn(1, 32, 16)
    state = [*[pairnn.zeros(1, 32, 2 * 2**i) for i in range(8)], None]
    return in_turn(Ours(Stream(model, signal)), lambda x: model(x, state), signal, 1, 2)


class LookingAhead(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = pnn.Conv1d(1, 16, 257, padding="same")
        self.memory = pnn.LRU(16, 32, batch_first=True)

    def forward(self, x):
        return self.memory(self.conv(x).transpose(1, 2))[0].transpose(1, 2)


def looking_ahead():
    model, signal = LookingAhead().eval(), pairnn.randn(1, 1, 4096)
    ours = Ours(Stream(model, signal[:, :, :256]))
    same(ours(signal)[:, :, 128:], model(signal)[:, :, :-128])
    return lambda: ours(signal), lambda: model(signal)


def race(steps, seconds, clock):
    """The median milliseconds of each step, which take turns in bursts."""
    samples, end = [[] for _ in steps], time.perf_counter() + seconds
    while time.perf_counter() < end or len(samples[0]) < 5:
        for step, times in zip(steps, samples, strict=True):
            step()
            start = clock()
            for _ in range(5):
                step()
            times.append((clock() - start) / 5)
    return [1e3 * statistics.median(times) for times in samples]


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gtcrn", type=Path, help="a checkout of GTCRN's repository")
    parser.add_argument("--seconds", type=float, default=8, help="for each row")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    rows = [
        ("Demucs, one hop", "Its authors' stream", demucs),
        ("Eight dilated convolutions and a `GRU`, one hop", "A hand-written stream", dilated),
        ("An `LRU` behind a look-ahead of 128, 4,096 samples", "The offline model", looking_ahead),
    ]
    if options.gtcrn:
        rows.insert(0, ("GTCRN, one hop", "Its authors' stream", lambda: gtcrn(options.gtcrn)))
    clock = time.process_time if options.cpu_time else time.perf_counter
    print("| Work | `Stream` | Compared with | Which takes | Ratio |\n|---|---|---|---|---|")
    for work, rival, build in rows:
        ours, theirs = race(build(), options.seconds, clock)
        print(f"| {work} | {ours:.2f} ms | {rival} | {theirs:.2f} ms | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main()
